//! The form in which Arrow compares values as SQL does.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, binary_expr, cast, lit};

use crate::casts;
use crate::operators::ordering::{COMPARE_NESTED, INTERVAL_KEY, NANOSECONDS};
use crate::types::{
    self, Family, INTERVAL, as_timestamp, common, in_microseconds, is_in_nanoseconds,
};

/// An expression with its type.
#[derive(Clone)]
pub(super) struct Operand {
    pub value: Expr,
    pub data_type: DataType,
}

impl Operand {
    pub fn new(value: Expr, schema: &DFSchema) -> Result<Self> {
        Ok(Self { data_type: value.get_type(schema)?, value })
    }

    pub fn cast(self, to: &DataType) -> Result<Expr> {
        Ok(match self.value {
            value if self.data_type == *to => value,
            Expr::Literal(null, _) if null.is_null() => lit(ScalarValue::try_from(to)?),
            value => cast(value, to.clone()),
        })
    }

    /// What the cast would give, if the operand is a constant.
    pub fn constant_as(&self, to: &DataType) -> Option<Result<ScalarValue>> {
        let constant = match &self.value {
            Expr::Literal(constant, _) => Ok(constant.clone()),
            Expr::Cast(Cast { expr, field }) => {
                casts::constant(expr.as_literal()?, field.data_type())
            }
            _ => return None,
        };
        Some(constant.and_then(|it| casts::constant(&it, to)))
    }

    /// A constant in quotes takes the type of what it meets.
    fn is_quoted(&self) -> bool {
        Family::of(&self.data_type) == Family::Text && self.value.as_literal().is_some()
    }

    pub fn common_type(operands: &[Self]) -> Option<DataType> {
        let (quoted, typed): (Vec<_>, Vec<_>) = operands.iter().partition(|it| it.is_quoted());
        let fold = |start, all: &[&Self]| {
            all.iter().try_fold(start, |both, it| common(&both, &it.data_type))
        };
        match fold(DataType::Null, &typed)? {
            both if quoted.is_empty() => Some(both),
            DataType::Null => fold(DataType::Null, &quoted),
            both @ DataType::Timestamp(..) => Some(as_timestamp(&both)),
            // It would be rounded to the others' scale, or refused for its size.
            both if both.is_decimal() => {
                quoted.iter().try_fold(both, |both, it| common(&both, &it.spelled_type()?))
            }
            both => Some(both).filter(|it| Family::of(it) != Family::Other),
        }
    }

    /// A decimal type that holds the number in a quoted constant.
    fn spelled_type(&self) -> Option<DataType> {
        let text = self.value.as_literal()?.try_as_str()?.unwrap_or_default().trim();
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        Some(types::decimal(whole.len().try_into().ok()?, fraction.len().min(38).try_into().ok()?))
    }

    /// The names of two types among `operands` that do not convert unasked.
    pub fn clash(operands: &[Self]) -> Option<(String, String)> {
        let is_plain = |it: &&Self| {
            !it.is_quoted() && !matches!(Family::of(&it.data_type), Family::Null | Family::Other)
        };
        let mut plain = operands.iter().filter(is_plain).map(|it| &it.data_type);
        let first = plain.next()?;
        let other = plain.find(|it| Family::of(it) != Family::of(first))?;
        Some((types::name(first), types::name(other)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Equality,
    Order,
}

pub(super) fn compare(left: Operand, operator: Operator, right: Operand) -> Result<Expr> {
    let kind = Comparison::of(operator).unwrap_or(Comparison::Equality);
    let nested = common(&left.data_type, &right.data_type).filter(DataType::is_nested);
    if let (Some(both), Comparison::Order) = (nested, kind) {
        let sign = COMPARE_NESTED.call(vec![left.cast(&both)?, right.cast(&both)?]);
        return Ok(binary_expr(sign, operator, lit(0_i8)));
    }
    let [left, right] = kind.pair(left, right)?;
    Ok(binary_expr(left, operator, right))
}

impl Comparison {
    pub fn of(operator: Operator) -> Option<Self> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        match operator {
            Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => Some(Self::Equality),
            Lt | LtEq | Gt | GtEq => Some(Self::Order),
            _ => None,
        }
    }

    pub fn pair(self, left: Operand, right: Operand) -> Result<[Expr; 2]> {
        let mut keys = self.keys(vec![left, right])?.into_iter();
        Ok([keys.next().unwrap_or_default(), keys.next().unwrap_or_default()])
    }

    /// What to compare in the place of each operand.
    pub fn keys(self, operands: Vec<Operand>) -> Result<Vec<Expr>> {
        let Some(kind) = self.compared_type(&operands)? else {
            return Ok(operands.into_iter().map(|it| it.value).collect());
        };
        let may_overflow = |it: &Operand| match it.constant_as(&kind) {
            Some(cast) => cast.is_err(),
            None => {
                Family::of(&it.data_type) == Family::Moment && !is_in_nanoseconds(&it.data_type)
            }
        };
        let is_counted = is_in_nanoseconds(&kind) && operands.iter().any(may_overflow);
        let key = |operand: Operand| {
            if is_counted {
                let own = match &operand.data_type {
                    moment if Family::of(moment) == Family::Moment => moment.clone(),
                    _ => in_microseconds(&kind),
                };
                return Ok(NANOSECONDS.call(vec![operand.cast(&own)?]));
            }
            let value = operand.cast(&kind)?;
            Ok(if kind == INTERVAL { INTERVAL_KEY.call(vec![value]) } else { value })
        };
        operands.into_iter().map(key).collect()
    }

    fn compared_type(self, operands: &[Operand]) -> Result<Option<DataType>> {
        let has_decimal = operands.iter().any(|it| it.data_type.is_decimal());
        match Operand::common_type(operands) {
            // As in PostgreSQL, which does so for an operator and not for a list.
            Some(DataType::Float32) if has_decimal && operands.len() == 2 => {
                return Ok(Some(DataType::Float64));
            }
            Some(kind) => return Ok(Some(kind)),
            None => {}
        }
        let Some((one, other)) = Operand::clash(operands) else { return Ok(None) };
        // DuckDB reads a text as the other's type, but only to see if they are equal.
        let others = operands.iter().filter(|it| Family::of(&it.data_type) != Family::Text);
        match Operand::common_type(&others.cloned().collect::<Vec<_>>()) {
            Some(kind) if self == Self::Equality => Ok(Some(kind)),
            _ if operands.iter().any(|it| Family::of(&it.data_type) == Family::Moment) => {
                plan_err!(
                    "{one} cannot be compared with {other}: cast one of them, or write a date in quotes"
                )
            }
            _ => plan_err!("{one} cannot be compared with {other}: cast one of them"),
        }
    }
}
