//! As much of a schema registry as a reader needs.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

pub const SOURCE_NAME: &str = "io.debezium.connector.postgresql.Source";
pub const SOURCE: &str = include_str!("../../../schemas/demo/source.avsc");

/// A schema's id is its index. Like Debezium's own, the envelopes name `source` by reference.
pub const SCHEMAS: [&str; 4] = [
    include_str!("../../../schemas/demo/accounts-key.avsc"),
    include_str!("../../../schemas/demo/accounts-value.avsc"),
    include_str!("../../../schemas/demo/branches-key.avsc"),
    include_str!("../../../schemas/demo/branches-value.avsc"),
];

/// Serves on loopback for as long as the runtime lives, and returns the URL.
pub async fn serve() -> std::io::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let routes = Router::new()
        .route("/schemas/ids/{id}", get(by_id))
        .route("/subjects", get(Json([SOURCE_NAME])))
        .route("/subjects/{subject}/versions/1", get(Json(json!({ "schema": SOURCE }))));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

async fn by_id(Path(id): Path<usize>) -> (StatusCode, Json<Value>) {
    let Some(schema) = SCHEMAS.get(id) else {
        return (StatusCode::NOT_FOUND, Json(json!({ "error_code": 40403, "message": "Schema not found" })));
    };
    let reference =
        schema.contains(SOURCE_NAME).then(|| json!({ "name": SOURCE_NAME, "subject": SOURCE_NAME, "version": 1 }));
    (StatusCode::OK, Json(json!({ "schema": schema, "references": Vec::from_iter(reference) })))
}
