//! Each column of a split is a Parquet file of its own, so that its key opens nothing of the others.
//! A scan wants one file, and gets a footer that is put together from theirs.

use std::sync::Arc;

use arrow::datatypes::Schema;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder, RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::{SchemaDescriptor, Type};
use veilql_protocol::layout::PARQUET_MAGIC_BYTES;

/// Each column comes with where its pages are to start. It has one row group, of `rows`.
pub(crate) fn side_by_side(
    columns: Vec<(ParquetMetaData, u64)>,
    rows: u32,
) -> Result<ParquetMetaData> {
    let (mut types, mut fields, mut orders) = (Vec::new(), Vec::new(), Vec::new());
    let (mut chunks, mut bounds, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
    for (footer, start) in columns {
        let (file, shift) = (footer.file_metadata(), i64::try_from(start - PARQUET_MAGIC_BYTES)?);
        types.extend_from_slice(file.schema().get_fields());
        fields.extend_from_slice(
            parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?.fields(),
        );
        orders.extend((0..file.schema_descr().num_columns()).map(|leaf| file.column_order(leaf)));

        let mut footer = footer.into_builder();
        let groups = footer.take_row_groups().into_iter();
        for chunk in groups.flat_map(|group| group.into_builder().take_columns()) {
            let (data, dictionary) = (chunk.data_page_offset(), chunk.dictionary_page_offset());
            let moved = chunk.into_builder().set_data_page_offset(data + shift);
            chunks.push(moved.set_dictionary_page_offset(dictionary.map(|it| it + shift)).build()?);
        }
        bounds.extend(footer.take_column_index().into_iter().flatten().flatten());
        bounds.resize(chunks.len(), ColumnIndexMetaData::NONE);
        for mut pages in footer.take_offset_index().into_iter().flatten().flatten() {
            pages.page_locations.iter_mut().for_each(|page| page.offset += shift);
            offsets.push(pages);
        }
    }
    if offsets.len() != chunks.len() {
        return Err(ParquetError::General("a column has no offset index".into()));
    }

    let schema = Type::group_type_builder("arrow_schema").with_fields(types).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(schema)));
    let arrow =
        KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&Schema::new(fields)));
    let file =
        FileMetaData::new(1, rows.into(), None, Some(vec![arrow]), schema.clone(), Some(orders));
    let group = RowGroupMetaData::builder(schema).set_ordinal(0).set_num_rows(rows.into());
    Ok(ParquetMetaDataBuilder::new(file)
        .add_row_group(group.set_column_metadata(chunks).build()?)
        .set_column_index(Some(vec![bounds]))
        .set_offset_index(Some(vec![offsets]))
        .build())
}
