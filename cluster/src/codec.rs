//! Serialises VeilQL's operators. All others are left to Ballista's own codec.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};
use veilql_dialect::Plan;
use veilql_exec::{ForgetExec, raise};
use veilql_protocol::encoding::{from_cbor, from_ipc, to_cbor, to_ipc};

use crate::frames::Routes;
use crate::token_scan_exec::TokenScanExec;
use crate::trusted_exec::{Outline, TrustedExec};
use crate::windows_exec::WindowsExec;

/// No Protobuf message starts so: there is no field 0.
const MARK: u8 = 0;

#[derive(Serialize, Deserialize)]
enum Operator {
    Forget,
    Trusted(Outline),
    Windows(Routes),
    TokenScan { schema: Vec<u8>, rows: usize },
}

#[derive(Debug, Default)]
pub(crate) struct Codec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let [MARK, operator @ ..] = bytes else {
            return self.0.try_decode(bytes, inputs, context, converter);
        };
        Ok(match (from_cbor(operator).map_err(raise)?, inputs) {
            (Operator::Forget, [input]) => Arc::new(ForgetExec::try_new(input.clone())?),
            (Operator::Trusted(outline), _) => {
                Arc::new(TrustedExec::new(outline.into(), inputs.to_vec())?)
            }
            (Operator::Windows(routes), [input]) => {
                Arc::new(WindowsExec::new(routes, input.clone()))
            }
            (Operator::TokenScan { schema, rows }, [splits]) => {
                let (schema, _) = from_ipc(schema.into()).map_err(raise)?;
                Arc::new(TokenScanExec::new(schema, rows, splits.clone()))
            }
            _ => return internal_err!("an operator has the wrong number of inputs"),
        })
    }

    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let operator = if let Some(trusted) = node.downcast_ref::<TrustedExec>() {
            Operator::Trusted(Outline::clone(&trusted.outline))
        } else if let Some(windows) = node.downcast_ref::<WindowsExec>() {
            Operator::Windows(windows.routes.clone())
        } else if let Some(scan) = node.downcast_ref::<TokenScanExec>() {
            Operator::TokenScan {
                schema: to_ipc(&node.schema(), &[]).map_err(raise)?,
                rows: scan.rows,
            }
        } else if node.is::<ForgetExec>() {
            Operator::Forget
        } else {
            return self.0.try_encode(node, bytes, converter);
        };
        bytes.push(MARK);
        bytes.extend(to_cbor(&operator).map_err(raise)?);
        Ok(())
    }
}
