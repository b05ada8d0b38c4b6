//! Chooses each column's Parquet encoding, from a sample of its row group.
//!
//! A dictionary of values that seldom repeat is the slowest encoding, and the largest.

use std::ops::RangeInclusive;

use arrow::{
    array::{Array, AsArray, downcast_primitive_array},
    datatypes::{ArrowNativeType, DataType, SchemaRef, ToByteSlice},
};
use parquet::{
    basic::{self, Encoding, ZstdLevel},
    file::properties::WriterProperties,
    schema::types::ColumnPath,
};
use tenter_core::declaration::Compression;
use twox_hash::XxHash3_128;

use super::groups::Group;

const SAMPLE_ROWS: RangeInclusive<usize> = 96..=1024;

/// Parquet packs differences in runs of this many.
const RUN: usize = 32;

/// So few values always get a dictionary, whose codes then compress well.
const FEW_VALUES: f64 = 256.0;

/// What a value may grow by, for the time that is saved without a dictionary.
const SPARE_BITS: f64 = 2.0;

pub(super) fn properties(
    group: &Group,
    schema: &SchemaRef,
    compression: Compression,
) -> WriterProperties {
    let mut properties = WriterProperties::builder().set_compression(match compression {
        Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
        Compression::Lz4 => basic::Compression::LZ4_RAW,
        Compression::None => basic::Compression::UNCOMPRESSED,
    });
    for (place, field) in schema.fields().iter().enumerate() {
        let pieces = Vec::from_iter(group.batches.iter().map(|batch| &**batch.column(place)));
        if let Some(encoding) =
            (Column { pieces, rows: group.rows }).instead_of_dictionary(field.data_type())
        {
            let path = ColumnPath::from(field.name().as_str());
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, encoding);
        }
    }
    properties.build()
}

/// One column of a row group, in the pieces in which it arrived.
struct Column<'a> {
    pieces: Vec<&'a dyn Array>,
    rows: usize,
}

impl Column<'_> {
    fn instead_of_dictionary(&self, kind: &DataType) -> Option<Encoding> {
        use DataType::*;
        let seldom_repeats = || self.are_many(self.distinct());
        match kind {
            Int32
            | Int64
            | UInt32
            | UInt64
            | Date32
            | Time32(_)
            | Time64(_)
            | Timestamp(..)
            | Duration(_)
            | Decimal128(..=18, _) => {
                self.suits_differences().then_some(Encoding::DELTA_BINARY_PACKED)
            }
            Float32 | Float64 => seldom_repeats().then_some(Encoding::PLAIN),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
                seldom_repeats().then_some(Encoding::DELTA_LENGTH_BYTE_ARRAY)
            }
            _ => None,
        }
    }

    fn suits_differences(&self) -> bool {
        let distinct = self.distinct();
        // A dictionary's own entries are taken to compress to three bytes each.
        let dictionary_bits = distinct.log2() + 24.0 * distinct / self.rows as f64;
        self.are_many(distinct)
            || (distinct > FEW_VALUES && self.difference_bits() <= dictionary_bits + SPARE_BITS)
    }

    fn are_many(&self, distinct: f64) -> bool {
        distinct > self.rows as f64 / 2.0
    }

    fn sample_rows(&self) -> usize {
        (self.rows / 16).clamp(*SAMPLE_ROWS.start(), *SAMPLE_ROWS.end()).min(self.rows)
    }

    /// One place in each of `count` equal stretches. It varies, so that no period in the data misleads.
    fn places(&self, count: usize) -> impl Iterator<Item = (&dyn Array, usize)> {
        let (stretch, mut piece, mut before) = (self.rows / count, 0, 0);
        (0..count).map(move |turn| {
            let row = turn * stretch + XxHash3_128::oneshot(&turn.to_le_bytes()) as usize % stretch;
            while row >= before + self.pieces[piece].len() {
                before += self.pieces[piece].len();
                piece += 1;
            }
            (self.pieces[piece], row - before)
        })
    }

    /// Chao's estimate, from how many of the sample's values came once and how many twice.
    fn distinct(&self) -> f64 {
        let mut sample = Vec::from_iter(
            self.places(self.sample_rows()).filter_map(|(piece, row)| value(piece, row)),
        );
        sample.sort_unstable();
        let mut counts = [0.0; 3];
        sample.chunk_by(PartialEq::eq).for_each(|same| counts[same.len().min(3) - 1] += 1.0);
        let [once, twice, oftener] = counts;
        let unseen: f64 = once * (once - 1.0) / (2.0 * (twice + 1.0));
        (once + twice + oftener + unseen).min(self.rows as f64)
    }

    /// The mean width to which a run's differences would be packed.
    fn difference_bits(&self) -> f64 {
        let runs = self.sample_rows().div_ceil(RUN);
        let bits = self.places(runs).map(|(piece, start)| {
            let run =
                Vec::from_iter((start..piece.len()).take(RUN).filter_map(|row| value(piece, row)));
            let steps = run.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
            let spread = steps
                .clone()
                .max()
                .zip(steps.min())
                .map_or(0, |(most, least)| most.abs_diff(least));
            f64::from(u64::BITS - spread.leading_zeros())
        });
        bits.sum::<f64>() / runs as f64
    }
}

/// An integer itself, and for any other value a number that stands for it.
fn value(piece: &dyn Array, row: usize) -> Option<i64> {
    let hash = |bytes: &[u8]| XxHash3_128::oneshot(bytes) as i64;
    piece.is_valid(row).then(|| {
        downcast_primitive_array!(
            piece => {
                let value = piece.value(row);
                value.to_i64().unwrap_or_else(|| hash(value.to_byte_slice()))
            }
            DataType::Utf8 => hash(piece.as_string::<i32>().value(row).as_bytes()),
            DataType::LargeUtf8 => hash(piece.as_string::<i64>().value(row).as_bytes()),
            DataType::Utf8View => hash(piece.as_string_view().value(row).as_bytes()),
            DataType::Binary => hash(piece.as_binary::<i32>().value(row)),
            DataType::LargeBinary => hash(piece.as_binary::<i64>().value(row)),
            DataType::BinaryView => hash(piece.as_binary_view().value(row)),
            _ => 0,
        )
    })
}
