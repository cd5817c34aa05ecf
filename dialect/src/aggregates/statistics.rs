//! Variances, correlations and regressions, with PostgreSQL's answers at their edges.
//!
//! DataFusion's grouped `corr` loses the spread of large values, its `regr_r2` of a constant is
//! NULL, and its `regr_count` is unsigned.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};

use super::moments::{Groups, Moments, OneGroup};
use super::plain_nan;

/// Of at least one row.
type Answer = fn(&Moments) -> Option<f64>;

const OF_ONE: &[(&[&str], Answer)] = &[
    (&["var", "var_sample", "var_samp"], |m| of_sample(m, m.syy)),
    (&["var_pop", "var_population"], |m| Some(m.syy / m.count)),
    (&["stddev", "stddev_samp"], |m| of_sample(m, m.syy).map(f64::sqrt)),
    (&["stddev_pop"], |m| Some((m.syy / m.count).sqrt())),
];

const OF_TWO: &[(&[&str], Answer)] = &[
    (&["covar_samp", "covar"], |m| of_sample(m, m.sxy)),
    (&["covar_pop"], |m| Some(m.sxy / m.count)),
    (&["corr"], correlation),
    (&[COUNT], |m| Some(m.count)),
    (&["regr_avgx"], |m| Some(m.mean_x)),
    (&["regr_avgy"], |m| Some(m.mean_y)),
    (&["regr_sxx"], |m| Some(m.sxx)),
    (&["regr_syy"], |m| Some(m.syy)),
    (&["regr_sxy"], |m| Some(m.sxy)),
    (&["regr_slope"], slope),
    (&["regr_intercept"], |m| slope(m).map(|slope| m.mean_y - slope * m.mean_x)),
    (&["regr_r2"], |m| slope(m).map(|it| if m.syy == 0.0 { 1.0 } else { it * (m.sxy / m.syy) })),
];

const COUNT: &str = "regr_count";

fn of_sample(moments: &Moments, squares: f64) -> Option<f64> {
    (moments.count > 1.0).then(|| squares / (moments.count - 1.0))
}

fn slope(moments: &Moments) -> Option<f64> {
    (moments.sxx != 0.0).then(|| moments.sxy / moments.sxx)
}

fn correlation(&Moments { sxx, syy, sxy, .. }: &Moments) -> Option<f64> {
    let both = sxx * syy;
    let root = if both.is_normal() { both.sqrt() } else { sxx.sqrt() * syy.sqrt() };
    (sxx != 0.0 && syy != 0.0).then(|| (sxy / root).clamp(-1.0, 1.0))
}

pub(super) fn all() -> impl Iterator<Item = AggregateUDF> {
    [(1, OF_ONE), (2, OF_TWO)].into_iter().flat_map(|(arguments, formulas)| {
        formulas.iter().map(move |&(names, answer)| {
            AggregateUDF::from(Statistic {
                formula: Formula { name: names[0], arguments, answer },
                aliases: names[1..].iter().map(ToString::to_string).collect(),
                signature: Signature::user_defined(Volatility::Immutable),
            })
        })
    })
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Formula {
    name: &'static str,
    pub(super) arguments: usize,
    answer: Answer,
}

impl Formula {
    pub(super) fn has_x(&self) -> bool {
        self.arguments == 2
    }

    pub(super) fn results(&self, groups: &[Moments]) -> Result<ArrayRef> {
        let answer = |group: &Moments| match group.count > 0.0 || self.name == COUNT {
            true => (self.answer)(group).map(plain_nan),
            false => None,
        };
        Ok(cast(&groups.iter().map(answer).collect::<Float64Array>(), &self.result())?)
    }

    fn result(&self) -> DataType {
        if self.name == COUNT { DataType::Int64 } else { DataType::Float64 }
    }
}

known_by_name!(Formula, name);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Statistic {
    formula: Formula,
    aliases: Vec<String>,
    signature: Signature,
}

impl AggregateUDFImpl for Statistic {
    fn name(&self) -> &str {
        self.formula.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        if arguments.len() != self.formula.arguments || !arguments.iter().all(super::is_number) {
            let wanted = if self.formula.has_x() { "two numbers" } else { "one number" };
            return plan_err!("{} takes {wanted}", self.name());
        }
        Ok(vec![DataType::Float64; arguments.len()])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.formula.result())
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.formula.results(&[Moments::default()])?, 0)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let parts = Moments::parts(self.formula.arguments).iter();
        let names = parts.map(|part| format_state_name(arguments.name, part));
        Ok(names.map(|name| Arc::new(Field::new(name, DataType::Float64, true))).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup { formula: self.formula, moments: Moments::default() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Groups { formula: self.formula, moments: Vec::new() }))
    }
}
