//! SUM and AVG that cannot wrap around. DataFusion's own add whole numbers and 128-bit decimals without a check.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

/// It takes more than ten billion values of this many digits to overflow 128 bits.
const SAFE_DIGITS: u8 = 28;

pub fn exact_aggregates(functions: Vec<Arc<AggregateUDF>>) -> Vec<Arc<AggregateUDF>> {
    let widen = |inner: Arc<AggregateUDF>| match inner.name() {
        "sum" | "avg" => Arc::new(Widened { inner, signature: Signature::user_defined(Volatility::Immutable) }.into()),
        _ => inner,
    };
    functions.into_iter().map(widen).collect()
}

/// An aggregate that takes wide decimals in 256 bits, and sums whole numbers as decimals.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Widened {
    inner: Arc<AggregateUDF>,
    signature: Signature,
}

impl AggregateUDFImpl for Widened {
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [DataType::Decimal128(digits, scale)] if *digits > SAFE_DIGITS => {
                return Ok(vec![DataType::Decimal256(digits + 10, *scale)]);
            }
            [whole] if whole.is_integer() && self.name() == "sum" => {
                return Ok(vec![DataType::Decimal128(SAFE_DIGITS, 0)]);
            }
            _ => {}
        }
        let fields: Vec<_> = types.iter().map(|data_type| Arc::new(Field::new("", data_type.clone(), true))).collect();
        Ok(fields_with_udf(&fields, &*self.inner)?.iter().map(|field| field.data_type().clone()).collect())
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.inner.accumulator(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.inner.state_fields(arguments)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.inner.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        self.inner.create_groups_accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.inner.create_sliding_accumulator(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
