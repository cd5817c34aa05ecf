//! From a statement's text to its output, in three steps.
//!
//! 1. [`parse`](mod@parse) makes a typed [`Statement`], which says what it changes.
//! 2. [`plan`] has DataFusion plan its queries, over the tables that the caller may see.
//! 3. [`execute`](mod@execute) runs those on the backend, and makes its changes in a transaction.

mod ddl;
pub(crate) mod definition;
mod diagnosis;
mod execute;
mod parse;
mod plan;
mod settings;

pub(crate) use ddl::create_table;
pub use diagnosis::culprit;
pub(crate) use diagnosis::with_remedy;
pub use execute::Description;
pub(crate) use execute::{Context, describe, execute, rows_for};
pub(crate) use parse::{Control, Load, Statement, number_parameters, parse};
pub use parse::{Existing, LoadMode, LoadOptions, Word, statements, words};
pub use plan::Relation;
pub(crate) use plan::{SqlPlanner, plan_alone, plan_over, result_schema, type_named};
pub(crate) use settings::SessionSettings;
