//! One statement over any layer.

use datafusion::execution::SendableRecordBatchStream;
use sluicebox_lake::Lake;

use crate::SqlError;
use crate::session::{execute, inputs, snapshots};

pub async fn query(lake: &Lake, sql: &str) -> Result<SendableRecordBatchStream, SqlError> {
    execute(sql, &snapshots(lake, &inputs(sql)?).await?, lake.memory()).await
}
