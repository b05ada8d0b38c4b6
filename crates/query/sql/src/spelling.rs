//! Lets unquoted names be written in any case, as DuckDB does.
//!
//! DataFusion either lowercases them, which hides a column named `Price`, or takes them exactly. So
//! it is set to take them exactly, and each is first given the spelling of what it names.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::sql::sqlparser::{
    keywords::Keyword,
    tokenizer::{Token, TokenWithSpan},
};

use crate::Query;

pub(crate) struct Respelled {
    pub(crate) tokens: Vec<TokenWithSpan>,
    /// How the statement wrote each alias that was respelled, for the result's header.
    pub(crate) aliases: HashMap<String, String>,
}

#[derive(Default)]
struct Spellings {
    exact: HashSet<String>,
    by_lowercase: HashMap<String, String>,
}

impl Spellings {
    fn add(&mut self, name: &str) {
        self.exact.insert(name.to_owned());
        self.by_lowercase.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
    }

    fn add_field(&mut self, field: &Field) {
        self.add(field.name());
        self.add_members(field.data_type());
    }

    fn add_members(&mut self, data_type: &DataType) {
        match data_type {
            DataType::Struct(fields) => fields.iter().for_each(|field| self.add_field(field)),
            DataType::List(item) | DataType::LargeList(item) => self.add_members(item.data_type()),
            _ => {}
        }
    }

    /// A name that nothing defines keeps the first spelling that the statement gave it.
    fn of(&mut self, name: &str) -> String {
        if self.exact.contains(name) {
            return name.to_owned();
        }
        self.by_lowercase.entry(name.to_lowercase()).or_insert_with(|| name.to_owned()).clone()
    }
}

pub(crate) fn respell(query: &Query, schemas: impl Iterator<Item = SchemaRef>) -> Respelled {
    let mut spellings = Spellings::default();
    schemas.for_each(|schema| schema.fields().iter().for_each(|field| spellings.add_field(field)));
    for token in &query.tokens {
        if let Token::Word(word) = &token.token
            && (word.quote_style.is_some() || query.table_spans.contains(&token.span))
        {
            spellings.add(&word.value);
        }
    }
    let (mut tokens, mut aliases, mut follows_as) = (query.tokens.clone(), HashMap::new(), false);
    for token in tokens.iter_mut().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        let is_alias = std::mem::take(&mut follows_as);
        if let Token::Word(word) = &mut token.token
            && word.quote_style.is_none()
        {
            follows_as = word.keyword == Keyword::AS;
            let spelling = spellings.of(&word.value);
            let written = std::mem::replace(&mut word.value, spelling);
            if is_alias && written != word.value {
                aliases.insert(word.value.clone(), written);
            }
        }
    }
    Respelled { tokens, aliases }
}
