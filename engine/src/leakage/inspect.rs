//! A table's first rows, each value beside what the store holds for it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field};
use veilql_protocol::layout::stored_column_name;
use veilql_protocol::manifest::{Column, Protection, Table};
use veilql_protocol::name::ObjectName;

use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::storage::SplitReader;
use crate::{Answer, Error, Output, Result};

/// Enough to tell DET tokens apart by eye.
const SHORT_BYTES: usize = 6;

pub(crate) fn inspect(
    engine: Arc<Engine>,
    name: String,
    rows: usize,
    short: bool,
) -> Pending<Output> {
    runtime::run(async move {
        engine.catalog.keyring()?;
        let snapshot = engine.catalog.snapshot().await?;
        let (manifest, host) = (snapshot.manifest, engine.catalog.host.clone());
        let names = manifest.tables.iter().map(|table| table.name.as_str());
        let table = match (manifest.table(&name), manifest.view(&name)) {
            (Some(table), _) => table.clone(),
            (_, Some(_)) => return Err(Error::not_a_table(&name)),
            _ => return Err(Error::no_table(&name).suggesting(&name, names)),
        };
        let reader = SplitReader::new(host, manifest.clone(), snapshot.master, &name)?;
        let (batch, notices) =
            runtime::blocking(move || read(&reader, &table, rows, short)).await?;
        let receipt = engine.receipt(manifest.number());
        Answer { notices, ..Answer::rows(batch.schema(), vec![batch], receipt) }.collect()
    })
}

fn read(
    reader: &SplitReader,
    table: &Table,
    mut wanted: usize,
    short: bool,
) -> Result<(RecordBatch, Vec<String>)> {
    let (mut values, mut tokens, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    for (number, split) in table.splits.iter().enumerate() {
        let rows = wanted.min(split.rows as usize);
        if rows == 0 {
            break;
        }
        wanted -= rows;
        let mut missing = rows;
        for columns in reader.stored_rows(number) {
            let columns = columns?;
            let taken = missing.min(columns[0].len());
            values.push(columns.iter().map(|column| column.slice(0, taken)).collect::<Vec<_>>());
            missing -= taken;
            if missing == 0 {
                break;
            }
        }
        tokens.extend(reader.tokens(number, rows)?);
        let beside =
            split.tokens.as_ref().map(|_| format!(" and {}", ObjectName::Tokens(split.id)));
        notices.push(format!(
            "from {}{}",
            ObjectName::Sealed(split.id),
            beside.unwrap_or_default()
        ));
    }
    notices.truncate(1);
    if !table.columns.iter().all(|column| column.protection.is_in_token_file()) {
        let notice = "SEALED and KEYWORDS columns are encrypted in blocks, so the host has nothing for a row";
        notices.push(notice.into());
    }

    let mut columns = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        let own = joined(values.iter().map(|batch| &batch[position]), column.data_type())?;
        let name = stored_column_name(column.id);
        let stored = tokens.iter().filter_map(|batch| batch.column_by_name(&name));
        let seen = match column.protection {
            Protection::Sealed => Arc::new(StringArray::from(vec!["(sealed)"; own.len()])) as _,
            Protection::Keywords(_) => {
                Arc::new(StringArray::from(vec!["(sealed, indexed)"; own.len()]))
            }
            Protection::Plain => joined(stored, column.data_type())?,
            _ => hexadecimal(&joined(stored, &DataType::BinaryView)?, column, short),
        };
        let header = format!("host: {name} {}", column.protection.scheme());
        columns.extend([(Field::name(&column.field).clone(), own, true), (header, seen, true)]);
    }
    let batch = RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::unexpected)?;
    Ok((batch, notices))
}

fn joined<'a>(parts: impl Iterator<Item = &'a ArrayRef>, data_type: &DataType) -> Result<ArrayRef> {
    match parts.map(|part| part.as_ref()).collect::<Vec<_>>() {
        none if none.is_empty() => Ok(new_empty_array(data_type)),
        parts => concat(&parts).map_err(Error::unexpected),
    }
}

fn hexadecimal(tokens: &ArrayRef, column: &Column, short: bool) -> ArrayRef {
    let tokens = tokens.as_binary_view();
    let shared = |a: &[u8], b: &[u8]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let (least, greatest) = (tokens.iter().flatten().min(), tokens.iter().flatten().max());
    // Small numbers share their leading bits, and so the start of their OPE tokens.
    let start = match (&column.protection, least, greatest) {
        (Protection::Ope(_), Some(least), Some(greatest)) if short => {
            shared(least, greatest).min(least.len().saturating_sub(SHORT_BYTES))
        }
        _ => 0,
    };
    let length = match column.protection {
        _ if !short => usize::MAX,
        Protection::Ope(_) => SHORT_BYTES + 2,
        _ => SHORT_BYTES,
    };
    let text = |token: &[u8]| {
        let part = &token[start..][..length.min(token.len() - start)];
        let dots = |is_cut: bool| if is_cut { "…" } else { "" };
        format!(
            "{}{}{}",
            dots(start > 0),
            hex::encode(part),
            dots(start + part.len() < token.len())
        )
    };
    Arc::new(tokens.iter().map(|token| token.map(text)).collect::<StringArray>())
}
