//! The aggregates that are worked out from how often each value comes.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, partition, sort_to_indices, take};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, UInt64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;

use super::{is_number, plain_nan, sort_key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum OfFrequencies {
    Mode,
    Percentile,
    Entropy,
    Skewness,
    Kurtosis,
    Product,
}

impl OfFrequencies {
    pub const ALL: [Self; 6] = [
        Self::Mode,
        Self::Percentile,
        Self::Entropy,
        Self::Skewness,
        Self::Kurtosis,
        Self::Product,
    ];

    fn gives_a_value(self) -> bool {
        matches!(self, Self::Mode | Self::Percentile)
    }
}

impl AggregateUDFImpl for OfFrequencies {
    fn name(&self) -> &str {
        ["mode", "percentile_disc", "entropy", "skewness", "kurtosis", "product"][*self as usize]
    }

    fn signature(&self) -> &Signature {
        static OWN: LazyLock<Signature> =
            LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &OWN
    }

    fn supports_within_group_clause(&self) -> bool {
        self.gives_a_value()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match (self, arguments) {
            (Self::Mode | Self::Entropy, [value]) if !value.is_nested() => Ok(vec![value.clone()]),
            (Self::Percentile, [value, fraction]) if !value.is_nested() && is_number(fraction) => {
                Ok(vec![value.clone(), DataType::Float64])
            }
            (Self::Skewness | Self::Kurtosis | Self::Product, [value]) if is_number(value) => {
                Ok(vec![DataType::Float64])
            }
            _ => super::does_not_take(self.name(), arguments),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(if self.gives_a_value() { arguments[0].clone() } else { DataType::Float64 })
    }

    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        if *self == Self::Entropy { Ok(0.0_f64.into()) } else { result.try_into() }
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let parts =
            [("values", call.input_fields[0].data_type().clone()), ("counts", DataType::UInt64)];
        let list = |(part, item)| {
            Field::new_list(
                format_state_name(call.name, part),
                Field::new_list_field(item, true),
                true,
            )
        };
        Ok(parts.map(list).map(Arc::new).into())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let fraction = match call
            .exprs
            .get(1)
            .map(|it| it.downcast_ref::<Literal>().map(Literal::value))
        {
            None => None,
            Some(Some(ScalarValue::Float64(fraction @ (None | Some(0.0..=1.0))))) => *fraction,
            _ => {
                return plan_err!("the fraction of {} must be a constant from 0 to 1", self.name());
            }
        };
        Ok(Box::new(Frequencies {
            function: *self,
            fraction,
            order: call.order_bys.first().map(|key| key.options).unwrap_or_default(),
            values: call.expr_fields[0].data_type().clone(),
            counts: HashMap::new(),
            bytes: 0,
        }))
    }
}

#[derive(Debug)]
struct Frequencies {
    function: OfFrequencies,
    fraction: Option<f64>,
    order: SortOptions,
    values: DataType,
    counts: HashMap<ScalarValue, u64>,
    bytes: usize,
}

impl Frequencies {
    fn add(&mut self, values: &ArrayRef, count: impl Fn(usize) -> u64) -> Result<()> {
        for row in 0..values.len() {
            let value = ScalarValue::try_from_array(values, row)?;
            if !value.is_null() {
                let entry = self.counts.entry(value);
                *entry.or_insert_with_key(|value| {
                    self.bytes += 2 * value.size();
                    0
                }) += count(row);
            }
        }
        Ok(())
    }

    /// The values in order. Then, for each set of equal ones, the first's position and their count.
    fn sorted(&self) -> Result<(ArrayRef, Vec<(usize, f64)>)> {
        let values = ScalarValue::iter_to_array(self.counts.keys().cloned())?;
        let counts = Vec::from_iter(self.counts.values().copied());
        let order = sort_to_indices(&sort_key(&values)?, Some(self.order), None)?;
        let values = take(&values, &order, None)?;
        let count = |run: &[u32]| run.iter().map(|&it| counts[it as usize]).sum::<u64>() as f64;
        let runs = partition(&[sort_key(&values)?])?.ranges().into_iter();
        Ok((values, runs.map(|run| (run.start, count(&order.values()[run]))).collect()))
    }
}

impl Accumulator for Frequencies {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], |_| 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let pairs =
            self.counts.iter().map(|(value, &count)| (value.clone(), ScalarValue::from(count)));
        let (values, counts): (Vec<_>, Vec<_>) = pairs.unzip();
        let list = |items: &[ScalarValue], of| {
            ScalarValue::List(ScalarValue::new_list_nullable(items, of))
        };
        Ok(vec![list(&values, &self.values), list(&counts, &DataType::UInt64)])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let [values, counts] = [0, 1].map(|part| states[part].as_list::<i32>().iter().flatten());
        values.zip(counts).try_for_each(|(values, counts)| {
            self.add(&values, |row| counts.as_primitive::<UInt64Type>().value(row))
        })
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.counts.is_empty() {
            return self
                .function
                .default_value(&self.function.return_type(std::slice::from_ref(&self.values))?);
        }
        let (values, runs) = self.sorted()?;
        let n: f64 = runs.iter().map(|(_, count)| count).sum();
        let numbers = || {
            let numbers = values.as_primitive::<Float64Type>();
            runs.iter().map(|&(first, count)| (numbers.value(first), count))
        };
        let moment = |power| {
            let mean = numbers().map(|(value, count)| value * count).sum::<f64>() / n;
            numbers().map(|(value, count)| (value - mean).powi(power) * count).sum::<f64>() / n
        };
        let chosen = |run: Option<&(usize, f64)>| match run {
            Some(&(first, _)) => ScalarValue::try_from_array(&values, first),
            None => ScalarValue::try_from(&self.values),
        };
        let number = match self.function {
            OfFrequencies::Mode => return chosen(runs.iter().min_by(|a, b| b.1.total_cmp(&a.1))),
            OfFrequencies::Percentile => {
                let mut seen = 0.0;
                return chosen(runs.iter().find(|(_, count)| {
                    seen += count;
                    self.fraction.is_some_and(|fraction| seen >= fraction * n)
                }));
            }
            OfFrequencies::Entropy => {
                Some(runs.iter().map(|(_, it)| it / n * (n / it).log2()).sum())
            }
            OfFrequencies::Product => {
                Some(numbers().map(|(value, count)| value.powf(count)).product())
            }
            // Both are corrected for a sample's bias.
            OfFrequencies::Skewness => (n > 2.0)
                .then(|| (n * (n - 1.0)).sqrt() / (n - 2.0) * moment(3) / moment(2).powf(1.5)),
            OfFrequencies::Kurtosis => (n > 3.0 && runs.len() > 1).then(|| {
                let excess = (n + 1.0) * moment(4) / moment(2).powi(2) - 3.0 * (n - 1.0);
                (n - 1.0) * excess / ((n - 2.0) * (n - 3.0))
            }),
        };
        Ok(number.map(plain_nan).into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}
