//! Asks the host for the rows that pass a test, and proves that it gave just those.
//!
//! Only the tested column is opened for the rows that the host names. So a host that names others
//! learns nothing but what its tokens already show, and the job then fails.

use std::sync::Arc;

use bytes::Bytes;
use serde_bytes::ByteBuf;
use veilql_protocol::Fault;
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::selection::{TokenSource, TokenTest, unpack_rows};
use veilql_protocol::stage::Request;
use veilql_protocol::values::Values;

use super::{Question, Test, keys_at};
use crate::job::Tokens;
use crate::sealed_file::SealedFile;

/// `counted` is how many rows pass, by the split's sealed counts.
pub(super) async fn from_host(
    file: &Arc<SealedFile>,
    test: &Test,
    tokens: &TokenSource,
    counted: u32,
) -> Result<Vec<u32>, Fault> {
    let question = token_test(file, test, counted).await?;
    let request = Request::Select { tokens: Box::new(tokens.clone()), test: question };
    let reply = file.host.call(request, Bytes::new()).await?;
    let lie = |how: &str| file.damaged(&format!("the host's {} {how}", test.operator.name()));

    let rows = unpack_rows(&reply).ok_or_else(|| lie("is malformed"))?;
    if rows.len() != counted as usize {
        return Err(lie("has too few or too many rows"));
    }
    if !rows.is_sorted_by(|a, b| a < b) {
        return Err(lie("repeats a row, or is out of order"));
    }
    if rows.last().is_some_and(|last| *last >= file.split.rows) {
        return Err(lie("names a row that does not exist"));
    }
    let keys = keys_at(file, test.tested.column, test.tested.keying, Some(&rows)).await?;
    if !(0..rows.len()).all(|row| test.values.contains(keys.get(row))) {
        return Err(lie("has a row that does not pass"));
    }
    Ok(rows)
}

async fn token_test(file: &SealedFile, test: &Test, counted: u32) -> Result<TokenTest, Fault> {
    let missing = || Fault::internal("a job lacks the tokens of a test");
    Ok(match &test.question {
        Question::Constants(Tokens::Shared(tokens)) => TokenTest::In(tokens.clone()),
        Question::Constants(Tokens::BySplit(each)) => {
            TokenTest::In(each.get(&file.split.id).ok_or_else(missing)?.clone())
        }
        Question::Partners { key, rows, tokens } => {
            TokenTest::In(tokens.get_or_try_init(|| tokens_of(*key, rows)).await?.clone())
        }
        &Question::First { greatest } => {
            let column = file.split.columns.get(&test.tested.column).ok_or_else(missing)?;
            let nulls = if test.values.nulls { column.statistics.nulls } else { 0 };
            TokenTest::First { rows: counted - nulls, greatest, nulls: test.values.nulls }
        }
    })
}

/// These are not checked. Wrong ones can only make the host's selection fail its own check.
async fn tokens_of(key: u32, rows: &[(Arc<SealedFile>, Vec<u32>)]) -> Result<Values, Fault> {
    let mut all = Vec::new();
    for (file, rows) in rows {
        let tokens = file.split.columns.get(&key).and_then(|column| column.tokens.clone());
        let tokens = tokens.ok_or_else(|| Fault::internal("a job lacks the tokens of a key"))?;
        let request = Request::Tokens { tokens: Box::new(tokens), rows: rows.clone() };
        let reply = file.host.call(request, Bytes::new()).await?;
        all.extend(from_cbor::<Vec<ByteBuf>>(&reply).map_err(|it| file.damaged(&it.message))?);
    }
    Ok(Values::among(all))
}
