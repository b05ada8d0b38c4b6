//! Which encoding each column of a part gets, and that none changes a value.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    StringViewArray, UInt64Array,
};
use parquet::basic::Encoding::{
    self, DELTA_BINARY_PACKED, DELTA_LENGTH_BYTE_ARRAY, PLAIN, RLE_DICTIONARY,
};
use tenter_core::Revision;
use tenter_layout::{Rows, Scan};

use crate::fixture::{Fixture, numbers, table};

const ROWS: usize = 20_000;

/// For each row group, that of each column's values.
fn encodings(fixture: &Fixture, revision: &Revision) -> Vec<Vec<Encoding>> {
    let parts = fixture.open(revision).unwrap().parts(&Scan::EVERY_RUN).unwrap();
    let footer = parts[0].parquet_metadata().unwrap();
    let of_values = |column: &parquet::file::metadata::ColumnChunkMetaData| {
        let all = [RLE_DICTIONARY, DELTA_BINARY_PACKED, DELTA_LENGTH_BYTE_ARRAY, PLAIN];
        all.into_iter().find(|&wanted| column.encodings().any(|used| used == wanted)).unwrap()
    };
    footer
        .row_groups()
        .iter()
        .map(|group| group.columns().iter().map(of_values).collect())
        .collect()
}

#[test]
fn only_values_that_repeat_get_a_dictionary() {
    let mut rng = fastrand::Rng::with_seed(7);
    let noise = Vec::from_iter((0..ROWS).map(|_| rng.i64(..)));
    let each = || noise.iter().copied();
    let text = |n: i64| (n % 9 != 0).then(|| n.to_string());
    let columns: [(&str, ArrayRef, Encoding); 11] = [
        ("counter", Arc::new(Int64Array::from_iter_values(0..ROWS as i64)), DELTA_BINARY_PACKED),
        (
            "period",
            Arc::new(Int32Array::from_iter_values((0..ROWS as i32).map(|n| n % 16))),
            RLE_DICTIONARY,
        ),
        (
            "far.apart",
            Arc::new(Int64Array::from_iter_values(each().map(|n| noise[n as usize % 500]))),
            RLE_DICTIONARY,
        ),
        (
            "wrapping",
            Arc::new(UInt64Array::from_iter_values(
                (0..ROWS as u64).map(|n| (i64::MAX as u64 - 99) + n),
            )),
            DELTA_BINARY_PACKED,
        ),
        (
            "money",
            Arc::new(
                Decimal128Array::from_iter_values(each().map(|n| (n % 1_000_000).into()))
                    .with_precision_and_scale(15, 2)
                    .unwrap(),
            ),
            DELTA_BINARY_PACKED,
        ),
        ("noise", Arc::new(Int64Array::from_iter_values(each())), DELTA_BINARY_PACKED),
        ("measure", Arc::new(Float64Array::from_iter_values(each().map(|n| n as f64))), PLAIN),
        (
            "grade",
            Arc::new(Float64Array::from_iter_values(each().map(|n| (n % 5) as f64))),
            RLE_DICTIONARY,
        ),
        ("note", Arc::new(StringArray::from_iter(each().map(text))), DELTA_LENGTH_BYTE_ARRAY),
        (
            "kind",
            Arc::new(StringViewArray::from_iter(each().map(|n| text(n % 20)))),
            RLE_DICTIONARY,
        ),
        ("absent", Arc::new(Int64Array::new_null(ROWS)), RLE_DICTIONARY),
    ];
    let (fixture, rows) =
        (Fixture::memory(), table(columns.clone().map(|(name, column, _)| (name, column))));
    let pieces: Vec<RecordBatch> =
        [0..1, 1..7_000, 7_000..ROWS].map(|range| rows.slice(range.start, range.len())).into();
    let revision =
        fixture.publish("t", Rows::new(rows.schema(), pieces.into_iter().map(Ok))).unwrap();
    assert_eq!(encodings(&fixture, &revision), [columns.map(|(.., expected)| expected)]);
    assert_eq!(fixture.read(&revision).unwrap(), rows);
}

#[test]
fn each_row_group_chooses_for_itself_and_they_stay_in_order() {
    let fixture = Fixture::memory().with(|env| env.parts.group_rows = 1_000);
    let values = Vec::from_iter((0..5_000).map(|n| if n / 1_000 % 2 == 0 { n } else { -1 }));
    let revision = fixture.publish("t", numbers(values.clone())).unwrap();
    let [counts, repeats] = [[DELTA_BINARY_PACKED], [RLE_DICTIONARY]];
    assert_eq!(encodings(&fixture, &revision), [counts, repeats, counts, repeats, counts]);
    assert_eq!(fixture.values(&revision), values);
}
