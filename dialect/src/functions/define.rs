//! Defines a function from closures. What a definition leaves out, it takes from DataFusion's
//! function of the same name: always the aliases, never the `simplify` hook.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::call::Call;
use super::kinds::Kind;
use crate::one_nan;

static STOCK: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let all = SessionStateDefaults::default_scalar_functions();
    all.into_iter().map(|function| (function.name().to_owned(), function)).collect()
});

type Form = dyn Fn(&[DataType]) -> Option<Vec<DataType>> + Send + Sync;
type Gives = dyn Fn(&ReturnFieldArgs) -> Result<DataType> + Send + Sync;
type Simplifies = fn(&[Expr]) -> Option<Expr>;
type Runs = dyn Fn(&Call) -> Result<ArrayRef> + Send + Sync;

pub(super) struct Function {
    name: &'static str,
    stock: Option<Arc<ScalarUDF>>,
    signature: Signature,
    forms: Vec<Box<Form>>,
    gives: Option<Box<Gives>>,
    runs: Option<Box<Runs>>,
    simplifies: Simplifies,
}

impl Function {
    pub fn named(name: &'static str) -> Self {
        let stock = STOCK.get(name).cloned();
        let mut signature = Signature::user_defined(Volatility::Immutable);
        signature.parameter_names =
            stock.as_ref().and_then(|it| it.signature().parameter_names.clone());
        Self {
            name,
            stock,
            signature,
            forms: Vec::new(),
            gives: None,
            runs: None,
            simplifies: |_| None,
        }
    }

    /// DataFusion's functions that have several signatures. It reports a call that fits none of
    /// them as an internal error, which a definition that changes nothing else does not.
    pub fn overloaded() -> impl Iterator<Item = Self> {
        let is_overloaded = |it: &&Arc<ScalarUDF>| {
            let signature = it.signature();
            signature.type_signature.is_one_of() && signature.volatility == Volatility::Immutable
        };
        STOCK.values().filter(is_overloaded).map(|it| Self::named(it.name()))
    }

    /// Adds a form, which gives the types to cast the arguments to. The first that fits is used.
    pub fn takes_if(
        mut self,
        form: impl Fn(&[DataType]) -> Option<Vec<DataType>> + Send + Sync + 'static,
    ) -> Self {
        self.forms.push(Box::new(form));
        self
    }

    pub fn takes(self, kinds: &[Kind]) -> Self {
        self.takes_optional(kinds, &[])
    }

    pub fn takes_optional(self, required: &[Kind], optional: &[Kind]) -> Self {
        let (least, kinds) = (required.len(), [required, optional].concat());
        self.takes_if(move |types| {
            let cast = kinds.iter().zip(types).map(|(kind, given)| kind(given));
            (least..=kinds.len()).contains(&types.len()).then(|| cast.collect())?
        })
    }

    /// The last kind may be repeated.
    pub fn takes_many(self, kinds: &[Kind]) -> Self {
        let kinds = kinds.to_vec();
        self.takes_if(move |types| {
            let repeated = kinds.iter().chain(kinds.last().into_iter().cycle());
            let cast = repeated.zip(types).map(|(kind, given)| kind(given));
            (types.len() >= kinds.len()).then(|| cast.collect())?
        })
    }

    /// For a function of DataFusion's that gives unsigned numbers, whose differences would wrap.
    pub fn signed(self, result: DataType) -> Self {
        self.gives(result).runs(|call| Ok(cast(&call.stock()?, call.result_type())?))
    }

    pub fn gives(self, result: DataType) -> Self {
        self.gives_by(move |_| Ok(result.clone()))
    }

    pub fn gives_by(
        self,
        result: impl Fn(&ReturnFieldArgs) -> Result<DataType> + Send + Sync + 'static,
    ) -> Self {
        Self { gives: Some(Box::new(result)), ..self }
    }

    pub fn runs(self, body: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { runs: Some(Box::new(body)), ..self }
    }

    /// `None` keeps the call.
    pub fn simplifies(self, simplifies: Simplifies) -> Self {
        Self { simplifies, ..self }
    }

    fn form(&self, types: &[DataType]) -> Option<Vec<DataType>> {
        match &self.stock {
            Some(stock) if self.forms.is_empty() => stock_form(stock, types),
            _ => self.forms.iter().find_map(|form| form(types)),
        }
    }
}

fn stock_form(stock: &ScalarUDF, types: &[DataType]) -> Option<Vec<DataType>> {
    let coerce = |kind: fn(&DataType) -> DataType| {
        let fields: Vec<_> = types.iter().map(|it| Field::new("", kind(it), true).into()).collect();
        fields_with_udf(&fields, stock).ok()
    };
    // A sum of integers is a decimal, and may be wanted as an integer.
    let whole = |it: &DataType| match it {
        DataType::Decimal128(_, 0) => DataType::Int64,
        other => other.clone(),
    };
    let cast = coerce(DataType::clone).or_else(|| coerce(whole))?;
    Some(cast.iter().map(|it| it.data_type().clone()).collect())
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        self.stock.as_ref().map_or(&[], |stock| stock.aliases())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// An error from here would reach the user wrapped in three others, so it is left for
    /// `return_field_from_args`.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.form(types).unwrap_or_else(|| types.to_vec()))
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} comes from return_field_from_args", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = call.arg_fields.iter().map(|it| it.data_type().clone()).collect();
        if self.form(&types).is_none() {
            let types: Vec<_> = types.iter().map(crate::types::name).collect();
            return plan_err!("{} does not take ({})", self.name, types.join(", "));
        }
        let result = match (&self.gives, &self.stock) {
            (Some(gives), _) => gives(&call)?,
            (None, Some(stock)) => stock.return_field_from_args(call)?.data_type().clone(),
            (None, None) => return internal_err!("{} has no type", self.name),
        };
        Ok(Field::new(self.name, result, true).into())
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let simpler = (self.simplifies)(&arguments);
        Ok(simpler.map_or(ExprSimplifyResult::Original(arguments), ExprSimplifyResult::Simplified))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let run = |body: &Runs, arguments| {
            Call::run(self.name, self.stock.as_deref(), arguments, |call| body(call).map(one_nan))
        };
        match (&self.runs, &self.stock) {
            (Some(body), _) => run(body, arguments),
            (None, Some(_)) if arguments.return_type().is_floating() => {
                run(&|call| call.stock(), arguments)
            }
            (None, Some(stock)) => stock.invoke_with_args(arguments),
            (None, None) => internal_err!("{} has no body", self.name),
        }
    }
}

impl Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

known_by_name!(Function, name);
