//! What the server says of itself. JDBC's driver throws for any entry that is left out.

use std::collections::BTreeMap;

use arrow_flight::error::FlightError;
use arrow_flight::sql::SqlInfo::{self, *};
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{
    SqlOuterJoinsSupportLevel as Joins, SqlSupportedCaseSensitivity, SqlSupportedTransaction,
    SqlTransactionIsolationLevel,
};

const TEXTS: [(SqlInfo, &str); 9] = [
    (FlightSqlServerName, "VeilQL"),
    (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
    (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
    (SqlIdentifierQuoteChar, "\""),
    (SqlSearchStringEscape, "\\"),
    (SqlExtraNameCharacters, ""),
    (SqlSchemaTerm, "schema"),
    (SqlCatalogTerm, "catalog"),
    (SqlProcedureTerm, "procedure"),
];

/// The functions are those of JDBC's lists that have the same name and meaning here.
const LISTS: [(SqlInfo, &str); 5] = [
    (SqlKeywords, "ENCRYPTED DET OPE ORE KEYWORDS SEALED PLAIN"),
    (
        SqlNumericFunctions,
        "ABS ACOS ASIN ATAN ATAN2 CEILING COS COT DEGREES EXP FLOOR LOG10 MOD PI POWER RADIANS ROUND SIN SQRT TAN",
    ),
    (
        SqlStringFunctions,
        "ASCII CHAR_LENGTH CONCAT LCASE LEFT LTRIM OCTET_LENGTH REPEAT REPLACE RIGHT RTRIM SUBSTRING UCASE",
    ),
    (SqlSystemFunctions, "IFNULL"),
    (SqlDatetimeFunctions, "DAYNAME HOUR MINUTE MONTH MONTHNAME NOW QUARTER SECOND WEEK YEAR"),
];

const TRUE: [SqlInfo; 17] = [
    FlightSqlServerSql,
    FlightSqlServerCancel,
    FlightSqlServerBulkIngestion,
    FlightSqlServerIngestTransactionsSupported,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlCatalogAtStart,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCorrelatedSubqueriesSupported,
    SqlBatchUpdatesSupported,
    SqlMaxRowSizeIncludesBlobs,
];

const FALSE: [SqlInfo; 14] = [
    FlightSqlServerSubstrait,
    SqlDdlCatalog,
    SqlDdlSchema,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    // JDBC's driver reads this one, and its `commit` and `rollback` send nothing.
    SqlTransactionsSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlSavepointsSupported,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];

const SERIALISABLE: i32 = SqlTransactionIsolationLevel::SqlTransactionSerializable as i32;

/// Each is a choice, or has a bit for each of its enumeration's values that holds.
const CHOICES: [(SqlInfo, i32); 19] = [
    (FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32),
    (SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase as i32),
    (SqlQuotedIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityUnknown as i32),
    (SqlNullOrdering, arrow_flight::sql::SqlNullOrdering::SqlNullsSortedHigh as i32),
    (SqlSupportedGroupBy, 0b11),
    // The minimum grammar, and SQL-92's entry level.
    (SqlSupportedGrammar, 0b1),
    (SqlAnsi92SupportedLevel, 0b1),
    (
        SqlOuterJoinsSupportLevel,
        1 << Joins::SqlLimitedOuterJoins as i32 | 1 << Joins::SqlFullOuterJoins as i32,
    ),
    (SqlSchemasSupportedActions, 0),
    (SqlCatalogsSupportedActions, 0),
    (SqlSupportedPositionedCommands, 0),
    (SqlSupportedSubqueries, 0b1111),
    (SqlSupportedUnions, 0b11),
    (SqlSupportedTransactionsIsolationLevels, 1 << SERIALISABLE),
    // A result is read forwards, and cannot be updated.
    (SqlSupportedResultSetTypes, 0b10),
    (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
    (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10),
    (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
    (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
];

const UNLIMITED: [SqlInfo; 17] = [
    SqlMaxBinaryLiteralLength,
    SqlMaxCharLiteralLength,
    SqlMaxColumnNameLength,
    SqlMaxColumnsInGroupBy,
    SqlMaxColumnsInIndex,
    SqlMaxColumnsInOrderBy,
    SqlMaxColumnsInSelect,
    SqlMaxConnections,
    SqlMaxCursorNameLength,
    SqlMaxIndexLength,
    SqlDbSchemaNameLength,
    SqlMaxProcedureNameLength,
    SqlMaxCatalogNameLength,
    SqlMaxRowSize,
    SqlMaxStatements,
    SqlMaxTableNameLength,
    SqlMaxUsernameLength,
];

const NUMBERS: [(SqlInfo, i64); 4] = [
    (SqlMaxColumnsInTable, 4096),
    (SqlMaxStatementLength, 8 << 20),
    // It depends on the gateway's flags, and zero also stands for unknown.
    (SqlMaxTablesInSelect, 0),
    // JDBC's driver wants 64 bits here, and hands them on as its own number for serialisable.
    (SqlDefaultTransactionIsolation, 8),
];

pub(crate) fn sql_info(may_write: bool) -> Result<SqlInfoData, FlightError> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(FlightSqlServerReadOnly, !may_write);
    TEXTS.into_iter().for_each(|(name, text)| info.append(name, text));
    LISTS
        .into_iter()
        .for_each(|(name, words)| info.append(name, &Vec::from_iter(words.split(' '))[..]));
    TRUE.into_iter().for_each(|name| info.append(name, true));
    FALSE.into_iter().for_each(|name| info.append(name, false));
    CHOICES.into_iter().for_each(|(name, choice)| info.append(name, choice));
    UNLIMITED.into_iter().for_each(|name| info.append(name, 0_i64));
    NUMBERS.into_iter().for_each(|(name, number)| info.append(name, number));
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    info.build()
}
