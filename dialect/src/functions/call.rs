//! One batch's arguments, as the body of a function sees them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType, Int64Type};
use datafusion::common::cast::{as_list_array, as_primitive_array};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

pub(super) struct Call<'a> {
    pub name: &'a str,
    /// 1 if every argument is a constant.
    pub rows: usize,
    stock: Option<&'a ScalarUDF>,
    original: ScalarFunctionArgs,
    /// A constant is an array of one value.
    arrays: Vec<ArrayRef>,
}

/// An argument's value in a row, or `None` for NULL.
pub(super) type Reader<'a, T> = Box<dyn Fn(usize) -> Option<T> + 'a>;

impl<'a> Call<'a> {
    pub fn run(
        name: &'a str,
        stock: Option<&'a ScalarUDF>,
        original: ScalarFunctionArgs,
        body: impl Fn(&Call) -> Result<ArrayRef>,
    ) -> Result<ColumnarValue> {
        let is_constant = original.args.iter().all(|it| matches!(it, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { original.number_rows };
        let arrays = original.args.iter().map(|it| it.to_array(1)).collect::<Result<_>>()?;
        let result = body(&Call { name, rows, stock, original, arrays })?;
        match is_constant {
            true => ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(result)),
        }
    }

    pub fn count(&self) -> usize {
        self.arrays.len()
    }

    pub fn is_constant(&self, index: usize) -> bool {
        matches!(self.original.args[index], ColumnarValue::Scalar(_))
    }

    pub fn type_of(&self, index: usize) -> &DataType {
        self.arrays[index].data_type()
    }

    pub fn result_type(&self) -> &DataType {
        self.original.return_type()
    }

    /// With a value for each row.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        self.original.args[index].to_array(self.rows)
    }

    pub fn values<T: ArrowPrimitiveType>(&self, index: usize) -> Result<Reader<'_, T::Native>> {
        let array = as_primitive_array::<T>(&self.arrays[index])?;
        Ok(reader(array, |row| array.value(row)))
    }

    pub fn texts(&self, index: usize) -> Result<Reader<'_, &str>> {
        let array = &self.arrays[index];
        if let Some(texts) = array.as_string_view_opt() {
            Ok(reader(texts, |row| texts.value(row)))
        } else if let Some(texts) = array.as_string_opt::<i32>() {
            Ok(reader(texts, |row| texts.value(row)))
        } else if let Some(texts) = array.as_string_opt::<i64>() {
            Ok(reader(texts, |row| texts.value(row)))
        } else {
            internal_err!("{} was given {} for text", self.name, array.data_type())
        }
    }

    /// The items of all the rows' lists, and where among them each row's are.
    pub fn lists(&self, index: usize) -> Result<(&ArrayRef, Reader<'_, Range<usize>>)> {
        let lists = as_list_array(&self.arrays[index])?;
        let offset = |row: usize| lists.offsets()[row].as_usize();
        Ok((lists.values(), reader(lists, move |row| offset(row)..offset(row + 1))))
    }

    /// An argument of any type, and where in it each row's value is, NULL or not.
    pub fn items(&self, index: usize) -> (&ArrayRef, impl Fn(usize) -> usize) {
        let step = usize::from(self.arrays[index].len() != 1);
        (&self.arrays[index], move |row| row * step)
    }

    /// For an argument that may be left out.
    pub fn integers_or(&self, index: usize, default: i64) -> Result<Reader<'_, i64>> {
        match index < self.count() {
            true => self.values::<Int64Type>(index),
            false => Ok(Box::new(move |_| Some(default))),
        }
    }

    pub fn texts_or(&self, index: usize, default: &'static str) -> Result<Reader<'_, &str>> {
        match index < self.count() {
            true => self.texts(index),
            false => Ok(Box::new(move |_| Some(default))),
        }
    }

    /// The result, a row at a time. `None` is NULL, so that `?` on a reader passes a NULL on.
    pub fn each<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        value: impl FnMut(usize) -> Option<Result<T>>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(A::from_iter(self.collect(value)?)))
    }

    /// As `each`, where the result's type has a scale or a zone.
    pub fn each_value<T: ArrowPrimitiveType>(
        &self,
        value: impl FnMut(usize) -> Option<Result<T::Native>>,
    ) -> Result<ArrayRef> {
        let values = PrimitiveArray::<T>::from_iter(self.collect(value)?);
        Ok(Arc::new(values.with_data_type(self.result_type().clone())))
    }

    pub fn collect<T>(
        &self,
        value: impl FnMut(usize) -> Option<Result<T>>,
    ) -> Result<Vec<Option<T>>> {
        (0..self.rows).map(value).map(Option::transpose).collect()
    }

    /// Refuses to make `bytes`, for each row if the arguments are constants, since no memory limit
    /// counts a function's result.
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        const MOST_BYTES: usize = 1 << 30;
        match bytes.saturating_mul(self.original.number_rows.max(1) / self.rows.max(1))
            <= MOST_BYTES
        {
            true => Ok(()),
            false => exec_err!("{} would make over 1 GiB for one batch of rows", self.name),
        }
    }

    /// As `check_size`, given the bytes of each row's result.
    pub fn check_rows(&self, bytes: impl Fn(usize) -> Option<usize>) -> Result<()> {
        self.check_size((0..self.rows).filter_map(bytes).fold(0, usize::saturating_add))
    }

    /// As `check_size`, where a row's result is `count` times its `unit` of bytes.
    pub fn check_copies(&self, count: usize, unit: impl Fn(usize) -> Option<usize>) -> Result<()> {
        let counts = arrow::compute::cast(&self.array(count)?, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>();
        let count = reader(counts, |row| counts.value(row));
        self.check_rows(|row| Some(unit(row)?.saturating_mul(count(row)?.try_into().ok()?)))
    }

    /// What DataFusion's function gives.
    pub fn stock(&self) -> Result<ArrayRef> {
        self.stock_with(|_| {})
    }

    pub fn stock_with(&self, change: impl FnOnce(&mut [ColumnarValue])) -> Result<ArrayRef> {
        let Some(stock) = self.stock else { return internal_err!("no stock {}", self.name) };
        let mut arguments = ScalarFunctionArgs { number_rows: self.rows, ..self.original.clone() };
        change(&mut arguments.args);
        stock.inner().invoke_with_args(arguments)?.into_array(self.rows)
    }
}

fn reader<'a, T>(array: &'a dyn Array, value: impl Fn(usize) -> T + 'a) -> Reader<'a, T> {
    let (step, nulls) = (usize::from(array.len() != 1), array.nulls());
    Box::new(move |row| nulls.is_none_or(|it| it.is_valid(row * step)).then(|| value(row * step)))
}

/// Keeps a pattern from being compiled again for each row.
pub(super) struct Compiled<K, V>(HashMap<K, V>);

impl<K: Eq + Hash, V> Compiled<K, V> {
    const MOST: usize = 64;

    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn get(&mut self, key: K, compile: impl FnOnce() -> Result<V>) -> Result<&V> {
        if self.0.len() > Self::MOST {
            self.0.clear();
        }
        Ok(match self.0.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(compile()?),
        })
    }
}
