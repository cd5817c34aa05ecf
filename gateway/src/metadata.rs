//! What clients ask about the server and its tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, Nullable, Searchable, XdbcDataType};
use tonic::Status;

use crate::call::{Call, internal, status};
use crate::portable;
use crate::sql_info::sql_info;

/// DataFusion's defaults, by which SQL can name any table.
pub(crate) const CATALOG: &str = "datafusion";
pub(crate) const SCHEMA: &str = "public";
const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub(crate) async fn answer(call: &Call<'_>, command: Command) -> Result<RecordBatch, Status> {
    let batch = match command {
        Command::CommandGetCatalogs(asked) => {
            let mut catalogs = asked.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(asked) => {
            let mut schemas = asked.into_builder();
            schemas.append(CATALOG, SCHEMA);
            schemas.build()
        }
        Command::CommandGetTableTypes(asked) => {
            let mut types = asked.into_builder();
            types.append(TABLE);
            types.append(VIEW);
            types.build()
        }
        Command::CommandGetTables(asked) => {
            let mut tables = asked.into_builder();
            for relation in call.session.relations().await.map_err(status)? {
                let schema = portable::table_schema(&relation.schema);
                let kind = if relation.is_view { VIEW } else { TABLE };
                tables.append(CATALOG, SCHEMA, relation.name, kind, &schema).map_err(internal)?;
            }
            tables.build()
        }
        Command::CommandGetSqlInfo(asked) => {
            sql_info(call.admitted.role.write).and_then(|all| asked.into_builder(&all).build())
        }
        Command::CommandGetXdbcTypeInfo(asked) => {
            type_info().and_then(|all| asked.into_builder(&all).build())
        }
        Command::CommandGetPrimaryKeys(asked) => return primary_keys(call, asked).await,
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        other => return Err(unserved(&other)),
    };
    batch.map_err(internal)
}

pub(crate) fn unserved(command: &Command) -> Status {
    let name = command.type_url().rsplit('.').next().unwrap_or_default();
    Status::unimplemented(format!("the gateway does not serve {name:.80} here"))
}

fn type_info() -> Result<XdbcTypeInfoData, FlightError> {
    use XdbcDataType::*;
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, column_size, prefix, parameters) in [
        ("BOOLEAN", XdbcBit, Some(1), None, ""),
        ("TINYINT", XdbcTinyint, Some(3), None, ""),
        ("SMALLINT", XdbcSmallint, Some(5), None, ""),
        ("INTEGER", XdbcInteger, Some(10), None, ""),
        ("BIGINT", XdbcBigint, Some(19), None, ""),
        ("REAL", XdbcReal, Some(7), None, ""),
        ("DOUBLE", XdbcDouble, Some(15), None, ""),
        ("DECIMAL", XdbcDecimal, Some(76), None, "precision scale"),
        ("VARCHAR", XdbcVarchar, None, Some("'"), "length"),
        ("BYTEA", XdbcVarbinary, None, Some("X'"), ""),
        ("DATE", XdbcDate, Some(10), Some("DATE '"), ""),
        ("TIME", XdbcTime, Some(18), Some("TIME '"), ""),
        ("TIMESTAMP", XdbcTimestamp, Some(29), Some("TIMESTAMP '"), ""),
    ] {
        let parameters: Vec<_> = parameters.split_whitespace().map(str::to_owned).collect();
        types.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type,
            sql_data_type: data_type,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            create_params: (!parameters.is_empty()).then_some(parameters),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: Searchable::Full,
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}

/// None for a table that the role does not see.
async fn primary_keys(
    call: &Call<'_>,
    asked: CommandGetPrimaryKeys,
) -> Result<RecordBatch, Status> {
    let relations = call.session.relations().await.map_err(status)?;
    let is_own = is_own_schema(asked.catalog.as_deref(), asked.db_schema.as_deref());
    let table = relations.into_iter().find(|relation| is_own && relation.name == asked.table);
    let (name, columns) = table.and_then(|table| table.primary_key).unwrap_or_default();
    let each = |text: &str| Arc::new(StringArray::from(vec![text; columns.len()])) as ArrayRef;
    let places = Arc::new(Int32Array::from_iter_values((1..).take(columns.len())));
    let values = vec![
        each(CATALOG),
        each(SCHEMA),
        each(&asked.table),
        Arc::new(StringArray::from(columns.clone())),
        places,
        each(&name),
    ];
    let rest = [sequence(), Field::new("key_name", DataType::Utf8, true)];
    let fields = Vec::from_iter(key_column("").into_iter().chain(rest));
    RecordBatch::try_new(Schema::new(fields).into(), values).map_err(internal)
}

pub(crate) fn is_own_schema(catalog: Option<&str>, schema: Option<&str>) -> bool {
    catalog.is_none_or(|name| name == CATALOG) && schema.is_none_or(|name| name == SCHEMA)
}

fn no_foreign_keys() -> RecordBatch {
    let names = ["fk_key_name", "pk_key_name"].map(|name| Field::new(name, DataType::Utf8, true));
    let rules = ["update_rule", "delete_rule"].map(|name| Field::new(name, DataType::UInt8, false));
    let columns = ["pk_", "fk_"].into_iter().flat_map(key_column);
    no_rows(columns.chain([sequence()]).chain(names).chain(rules))
}

fn key_column(side: &str) -> [Field; 4] {
    [("catalog", true), ("db_schema", true), ("table", false), ("column", false)]
        .map(|(part, nullable)| Field::new(format!("{side}{part}_name"), DataType::Utf8, nullable))
}

fn sequence() -> Field {
    Field::new("key_sequence", DataType::Int32, false)
}

fn no_rows(fields: impl Iterator<Item = Field>) -> RecordBatch {
    RecordBatch::new_empty(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}
