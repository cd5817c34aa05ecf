//! Refuses syntax that DataFusion would accept and then ignore, and marks the constants that are
//! floats by their spelling.

use std::ops::ControlFlow;

use datafusion::common::{Result, not_impl_err};
use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, FunctionArguments, GroupByExpr, PipeOperator, Query,
    Select, SetExpr, Statement, TableFactor, UnaryOperator, Value, VisitMut, VisitorMut,
};

use super::shared_keys::shares_keys;

pub(super) fn vet(statement: &mut Statement) -> Result<()> {
    match statement.visit(&mut Vetting) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(syntax) => not_impl_err!("{syntax} is not supported"),
    }
}

pub fn is_write(body: &SetExpr) -> bool {
    use SetExpr::{Delete, Insert, Merge, Update};
    matches!(body, Insert(_) | Update(_) | Delete(_) | Merge(_))
}

struct Vetting;

type Verdict = ControlFlow<&'static str>;

fn refuse<const N: usize>(uses: [(bool, &'static str); N]) -> Verdict {
    uses.into_iter()
        .find(|(is_used, _)| *is_used)
        .map_or(ControlFlow::Continue(()), |(_, syntax)| ControlFlow::Break(syntax))
}

impl VisitorMut for Vetting {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &mut Query) -> Verdict {
        let is_using = |step: &_| matches!(step, PipeOperator::Join(join) if shares_keys(join));
        refuse([
            (query.pipe_operators.iter().any(is_using), "USING or NATURAL in a pipe's JOIN"),
            (is_write(&query.body), "a write inside a query"),
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
        ])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Verdict {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        refuse([
            (select.into.is_some(), "SELECT INTO"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
            (select.exclude.is_some(), "EXCLUDE after the whole select list"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or VALUE"),
            (!modifiers.is_empty(), "a modifier after GROUP BY, such as WITH ROLLUP,"),
        ])
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Verdict {
        match table {
            TableFactor::Table {
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => refuse([
                (sample.is_some(), "TABLESAMPLE"),
                (version.is_some(), "reading an earlier version of a table"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a path after a table"),
                (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
            ]),
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
            TableFactor::Function { with_ordinality, .. } => {
                refuse([(*with_ordinality, "WITH ORDINALITY")])
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Verdict {
        if let Some(float) = float_spelling(expression) {
            let text = Box::new(Expr::value(Value::SingleQuotedString(float)));
            let data_type = DataType::Double(ExactNumberInfo::None);
            *expression = Expr::Cast {
                kind: CastKind::Cast,
                expr: text,
                data_type,
                array: false,
                format: None,
            };
        }
        match expression {
            Expr::Function(call) => {
                refuse([(call.parameters != FunctionArguments::None, "a second list of arguments")])
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// A number with an exponent is approximate in standard SQL, and only a float has a negative zero.
fn float_spelling(expression: &Expr) -> Option<String> {
    let number = |expression: &Expr| match expression {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => Some(digits.clone()),
            _ => None,
        },
        _ => None,
    };
    match expression {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => number(expr)
            .filter(|digits| digits.contains('.') && digits.chars().all(|c| matches!(c, '0' | '.')))
            .map(|_| "-0.0".to_owned()),
        _ => number(expression).filter(|digits| digits.contains(['e', 'E'])),
    }
}
