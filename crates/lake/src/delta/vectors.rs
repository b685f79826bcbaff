//! Deletion vectors, as the Delta protocol lays them out.

use deltalake::kernel::{Add, DeletionVectorDescriptor, StorageType};
use object_store::ObjectStoreExt;
use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use super::Stats;
use crate::{Lake, LakeError, Result, TableName};

const FILE_FORMAT: u8 = 1;
const PORTABLE_ROARING: u32 = 1_681_511_377;
const UUID_IN_Z85: usize = 20;

/// Writes one file with a vector for each data file, and returns the data files as the next commit should add them.
pub async fn write_vectors(lake: &Lake, table: &TableName, files: Vec<(Add, u32, RoaringBitmap)>) -> Result<Vec<Add>> {
    let id = Uuid::new_v4();
    let (mut bytes, mut adds) = (vec![FILE_FORMAT], Vec::new());
    for (file, rows, deleted) in files {
        let cardinality = deleted.len() as i64;
        let mut vector = PORTABLE_ROARING.to_le_bytes().to_vec();
        RoaringTreemap::from_bitmaps([(0, deleted)])
            .serialize_into(&mut vector)
            .map_err(arrow::error::ArrowError::from)?;
        let descriptor = DeletionVectorDescriptor {
            storage_type: StorageType::UuidRelativePath,
            path_or_inline_dv: z85::encode(id),
            offset: Some(bytes.len() as i32),
            size_in_bytes: vector.len() as i32,
            cardinality,
        };
        bytes.extend((vector.len() as u32).to_be_bytes());
        bytes.extend(&vector);
        bytes.extend(crc32fast::hash(&vector).to_be_bytes());
        let mut stats = Stats::of(&file);
        (stats.num_records, stats.tight_bounds) = (Some(rows.into()), Some(false));
        let stats = Some(serde_json::to_string(&stats)?);
        adds.push(Add { deletion_vector: Some(descriptor), stats, data_change: true, ..file });
    }
    if !adds.is_empty() {
        lake.put(table, &format!("deletion_vector_{id}.bin"), bytes).await?;
    }
    Ok(adds)
}

/// The file that holds a vector, relative to its table.
pub fn vector_file(vector: &DeletionVectorDescriptor) -> Option<String> {
    let encoded = &vector.path_or_inline_dv;
    let (folder, id) = encoded.split_at_checked(encoded.len().checked_sub(UUID_IN_Z85)?)?;
    let id = Uuid::from_slice(&z85::decode(id).ok()?)
        .ok()
        .filter(|_| vector.storage_type == StorageType::UuidRelativePath)?;
    Some(format!("{folder}{}deletion_vector_{id}.bin", if folder.is_empty() { "" } else { "/" }))
}

/// The rows of a data file that are deleted.
pub async fn read_vector(lake: &Lake, table: &TableName, file: &Add) -> Result<RoaringBitmap> {
    let Some(vector) = &file.deletion_vector else { return Ok(RoaringBitmap::new()) };
    let damaged =
        || LakeError::Damaged { table: table.to_string(), cause: format!("the deletion vector of {}", file.path) };
    let bytes = if vector.storage_type == StorageType::Inline {
        z85::decode(&vector.path_or_inline_dv).map_err(|_| damaged())?.into()
    } else {
        let start = vector.offset.unwrap_or(1) as u64 + 4;
        let path = lake.path(table, &vector_file(vector).ok_or_else(damaged)?)?;
        let framed = lake.store(table).get_range(&path, start..start + vector.size_in_bytes as u64 + 4).await?;
        let (bytes, checksum) = framed.split_last_chunk().ok_or_else(damaged)?;
        (crc32fast::hash(bytes).to_be_bytes() == *checksum).then(|| framed.slice_ref(bytes)).ok_or_else(damaged)?
    };
    let bitmap = bytes.strip_prefix(&PORTABLE_ROARING.to_le_bytes()).ok_or_else(damaged)?;
    let rows = RoaringTreemap::deserialize_from(bitmap).map_err(|_| damaged())?;
    Ok(rows.bitmaps().next().map(|(_, rows)| rows.clone()).unwrap_or_default())
}
