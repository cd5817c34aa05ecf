//! What a load does with types, protections and failures.

use std::fs::File;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, IntervalDayTime, TimeUnit};
use arrow::ipc::writer::StreamWriter;
use parquet::arrow::ArrowWriter;
use veilql::{ErrorKind, LoadOptions, Placement};

use super::Loader;
use crate::support::{PLACEMENTS, Scratch, cells, refused, rows};

fn parquet(scratch: &Scratch, batch: &RecordBatch) -> [std::path::PathBuf; 1] {
    let mut writer = ArrowWriter::try_new(
        File::create(scratch.path("input.parquet")).unwrap(),
        batch.schema(),
        None,
    )
    .unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
    [scratch.path("input.parquet")]
}

#[tokio::test]
async fn a_load_that_fails_late_leaves_no_split_behind() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let batch = RecordBatch::try_from_iter([(
        "x",
        Arc::new(Int32Array::from(vec![1; 600_000])) as ArrayRef,
    )])
    .unwrap();
    let batches = RecordBatchIterator::new(
        [Ok(batch.clone()), Err(arrow::error::ArrowError::ParseError("late".into()))],
        batch.schema(),
    );
    assert!(
        database
            .load_batches("t", batches, &LoadOptions::new())
            .await
            .unwrap_err()
            .to_string()
            .contains("late")
    );
    assert_eq!(scratch.objects().len(), 1);

    database
        .load_batches(
            "t",
            RecordBatchIterator::new([Ok(batch.clone())], batch.schema()),
            &LoadOptions::new(),
        )
        .await
        .unwrap();
    assert_eq!(
        (scratch.objects_of_kind("sealed").len(), rows(&database, "SELECT sum(x) FROM t").await),
        (3, vec!["600000".to_owned()])
    );
}

#[tokio::test]
async fn protections_are_checked_against_the_file_and_the_table() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let file = [scratch.write("input.csv", "Id,age\n1,30\n")];
    let with = async |column, protection| {
        let loaded =
            database.load("T", &file, &LoadOptions::new().protect(column, protection)).await;
        loaded.err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert!(with("agee", "ope").await.contains("the columns are id, age"));
    assert!(with("age", "secret").await.contains("is not a protection"));
    assert_eq!(with("ID", "det(Person)").await, "");
    assert_eq!(with("id", "DET(person)").await, "");
    assert!(with("id", "sealed").await.contains("is DET(person), and a load cannot change that"));
    assert_eq!(
        rows(&database, "DESCRIBE t").await,
        ["id|Int64|YES|DET(person)", "age|Int64|YES|SEALED"]
    );
}

#[tokio::test]
async fn sealed_takes_every_type_that_parquet_stores() {
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None, Some(100)]));
    let longs = cast(&numbers, &DataType::Int64).unwrap();
    let mut columns: Vec<ArrayRef> = [
        DataType::Boolean,
        DataType::Int8,
        DataType::UInt16,
        DataType::UInt64,
        DataType::Float16,
        DataType::Float32,
        DataType::Date32,
        DataType::Time32(TimeUnit::Second),
        DataType::Decimal128(9, 2),
        DataType::Decimal256(50, 10),
        DataType::LargeUtf8,
        DataType::Binary,
    ]
    .iter()
    .map(|data_type| cast(&numbers, data_type).unwrap())
    .collect();
    let temporal = [
        DataType::Date64,
        DataType::Time64(TimeUnit::Nanosecond),
        DataType::Duration(TimeUnit::Millisecond),
        DataType::Timestamp(TimeUnit::Second, Some("Europe/Oslo".into())),
    ];
    columns.extend(temporal.iter().map(|data_type| cast(&longs, data_type).unwrap()));
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("key");
    map.values().append_value(1);
    [true, false, true].into_iter().for_each(|valid| map.append(valid).unwrap());
    let lists = || [Some(vec![Some(1), None]), None, Some(vec![Some(2), Some(3)])];
    columns.extend([
        Arc::new(map.finish()) as ArrayRef,
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists())),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(lists(), 2)),
        Arc::new(StructArray::from(vec![
            (Arc::new(Field::new("a", DataType::Int32, true)), numbers),
            (Arc::new(Field::new("b", DataType::Int64, true)), longs),
        ])),
        Arc::new(FixedSizeBinaryArray::try_from_iter([b"ab", b"cd", b"ef"].into_iter()).unwrap()),
        Arc::new(DictionaryArray::<Int32Type>::from_iter([Some("a"), None, Some("a")])),
        Arc::new(IntervalDayTimeArray::from(vec![IntervalDayTime::new(1, 2); 3])),
        Arc::new(IntervalYearMonthArray::from(vec![14; 3])),
        Arc::new(NullArray::new(3)),
        Arc::new(Int32Array::from(vec![1, 2, 3])),
    ]);
    let key = format!("c{}", columns.len() - 1);
    let batch = RecordBatch::try_from_iter(
        columns.into_iter().enumerate().map(|(index, column)| (format!("c{index}"), column)),
    )
    .unwrap();

    // SQL reads a duration as an interval.
    let as_read = batch.columns().iter().map(|column| match column.data_type() {
        DataType::Duration(_) => ("", cast(column, &veilql_dialect::types::INTERVAL).unwrap()),
        _ => ("", column.clone()),
    });
    let expected = cells(&[RecordBatch::try_from_iter(as_read).unwrap()]);

    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let database = scratch.create(placement).await;
        database
            .load("t", &parquet(&scratch, &batch), &LoadOptions::new().protect(&key, "ope"))
            .await
            .unwrap();
        // Once by a sealed scan, and once by row references.
        for query in ["SELECT * FROM t".to_owned(), format!("SELECT * FROM t ORDER BY {key}")] {
            assert_eq!(cells(&database.sql(&query).await.unwrap().batches), expected, "{query}");
        }
    }
}

#[tokio::test]
async fn parquet_is_appended_only_if_no_value_changes() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    rows(&database, "CREATE TABLE t (x INT)").await;
    for (value, fits) in [(2.0, true), (2.5, false), (3e9, false)] {
        let batch = RecordBatch::try_from_iter([(
            "X",
            Arc::new(Float64Array::from(vec![value])) as ArrayRef,
        )])
        .unwrap();
        assert_eq!(
            database.load("t", &parquet(&scratch, &batch), &LoadOptions::new()).await.is_ok(),
            fits,
            "{value}"
        );
    }
    assert_eq!(rows(&database, "SELECT x FROM t").await, ["2"]);
}

#[tokio::test]
async fn arrow_streams_that_were_joined_are_not_cut_at_the_first() {
    let values = Arc::new(Int32Array::from(vec![1])) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("x", values)]).unwrap();
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    let (stream, loader) = (writer.into_inner().unwrap(), Loader::new().await);
    loader.create(&stream, "").await.unwrap();
    let error = loader.append(stream.repeat(2), "").await.unwrap_err();
    assert!(error.contains("more follows the stream's end"), "{error}");
}

#[tokio::test]
async fn no_typed_value_is_cut_or_wrapped() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let last_day = 2_932_896;
    let cents = Decimal128Array::from(vec![1_005]).with_precision_and_scale(9, 3).unwrap();
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(70_000)])]);
    let cases: [(ArrayRef, &str); 11] = [
        (Arc::new(Date32Array::from(vec![last_day])), "TIMESTAMP(9)"),
        (Arc::new(Date64Array::from(vec![i64::from(last_day) * 86_400_000])), "TIMESTAMP(9)"),
        (Arc::new(TimestampSecondArray::from(vec![i64::from(last_day) * 86_400])), "TIMESTAMP(9)"),
        (Arc::new(TimestampNanosecondArray::from(vec![1_999])), "TIMESTAMP(6)"),
        (Arc::new(TimestampSecondArray::from(vec![1])), "DATE"),
        (Arc::new(cents), "DECIMAL(9,2)"),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), "BIGINT"),
        (Arc::new(Int64Array::from(vec![(1 << 53) + 1])), "DOUBLE"),
        (Arc::new(Float64Array::from(vec![1e300])), "REAL"),
        (Arc::new(StringArray::from(vec!["007"])), "INT"),
        (Arc::new(list), "SMALLINT[]"),
    ];
    for (values, declared) in cases {
        rows(&database, &format!("DROP TABLE IF EXISTS t; CREATE TABLE t (x {declared})")).await;
        let batch = RecordBatch::try_from_iter([("x", values)]).unwrap();
        let batches = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
        let loaded = database.load_batches("t", batches, &LoadOptions::new()).await;
        refused(loaded, ErrorKind::Invalid, "would change");
    }
}

#[tokio::test]
async fn a_typed_row_that_does_not_fit_is_named_or_set_aside() {
    let scratch = Scratch::new();
    let database = scratch.create_with(100, "CREATE TABLE t (x INT NOT NULL)").await;
    let values = Arc::new(Float64Array::from(vec![Some(1.0), Some(2.5), None])) as ArrayRef;
    let file = parquet(&scratch, &RecordBatch::try_from_iter([("x", values)]).unwrap());
    let reason = "input.parquet: row 2, column x: the Float64 value 2.5 would change";
    refused(database.load("t", &file, &LoadOptions::new()).await, ErrorKind::Invalid, reason);

    database.load("t", &file, &LoadOptions::new().rejects(scratch.path("bad"))).await.unwrap();
    assert_eq!(rows(&database, "SELECT * FROM t").await, ["1"]);
    let bad =
        format!("SELECT line, reason LIKE '%NOT NULL%' FROM '{}'", scratch.path("bad").display());
    assert_eq!(rows(&database, &bad).await, ["2|false", "3|true"]);
}
