//! The page's files, which are built into the daemon.

use std::io::Read;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::read::GzEncoder;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH,
    VARY,
};
use xxhash_rust::xxh3::Xxh3;

use super::response::{self, Response};

macro_rules! files {
    ($($path:literal,)*) => {
        &[$(($path, include_bytes!(concat!("../../../web/app/", $path))),)*]
    };
}

const INDEX: &str = "index.html";

const FILES: &[(&str, &[u8])] = files![
    "icon.png",
    "icon.svg",
    "index.html",
    "lib/api.js",
    "lib/format.js",
    "lib/hooks.js",
    "lib/html.js",
    "lib/keys.js",
    "lib/push.js",
    "lib/router.js",
    "lib/steady-list.js",
    "lib/storage.js",
    "lib/store.js",
    "lib/stream.js",
    "lib/worker.js",
    "main.js",
    "manifest.webmanifest",
    "parts/actions.js",
    "parts/basics.js",
    "parts/button.js",
    "parts/charts.js",
    "parts/message-box.js",
    "parts/text.js",
    "service-worker.js",
    "styles/base.css",
    "styles/content.css",
    "styles/layout.css",
    "vendor/LICENSES.txt",
    "vendor/hooks.js",
    "vendor/htm.js",
    "vendor/preact.js",
    "views/answers.js",
    "views/app.js",
    "views/cards.js",
    "views/conversation.js",
    "views/history.js",
    "views/inbox.js",
    "views/overlays.js",
    "views/pair.js",
    "views/request.js",
    "views/sessions.js",
    "views/spending.js",
    "views/status.js",
    "views/task-form.js",
    "views/task.js",
    "views/tasks.js",
];

/// A hash of all files.
pub fn build() -> &'static str {
    static BUILD: LazyLock<String> = LazyLock::new(|| {
        let mut hasher = Xxh3::new();
        FILES.iter().for_each(|(_, bytes)| hasher.update(bytes));
        format!("{:x}", hasher.digest())
    });
    &BUILD
}

/// Tells the page and its service worker which build they belong to, and which files that has.
fn fill_placeholders(template: &[u8]) -> Vec<u8> {
    let paths = FILES.iter().map(|file| if file.0 == INDEX { "./" } else { file.0 });
    let text = String::from_utf8_lossy(template).replace("%BUILD%", build());
    text.replace("%FILES%", &Vec::from_iter(paths).join(" ")).into()
}

/// `None` if there is no such file.
pub fn serve(path: &str, headers: &HeaderMap) -> Option<Response> {
    let path = if path.is_empty() { INDEX } else { path };
    let &(_, bytes) = FILES.iter().find(|file| file.0 == path)?;
    let content = || match path {
        INDEX | "service-worker.js" => Bytes::from(fill_placeholders(bytes)),
        _ => Bytes::from_static(bytes),
    };
    let kind = match path.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "webmanifest" => "application/manifest+json",
        _ => "text/plain; charset=utf-8",
    };
    let tag = HeaderValue::try_from(format!("W/\"{}\"", build())).ok()?;
    let is_cached = headers.get(IF_NONE_MATCH) == Some(&tag);
    let encodings =
        headers.get(ACCEPT_ENCODING).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let mut response = if is_cached {
        response::whole(StatusCode::NOT_MODIFIED, kind, "")
    } else if encodings.split(',').any(|it| it.trim() == "gzip") {
        let mut compressed = Vec::new();
        GzEncoder::new(&content()[..], Compression::default()).read_to_end(&mut compressed).ok()?;
        let mut response = response::whole(StatusCode::OK, kind, compressed);
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response
    } else {
        response::whole(StatusCode::OK, kind, content())
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response.headers_mut().insert(VARY, HeaderValue::from(ACCEPT_ENCODING));
    response.headers_mut().insert(ETAG, tag);
    Some(response)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use super::*;

    fn files_under(path: PathBuf) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
            Err(_) => vec![path],
        }
    }

    #[test]
    fn every_file_of_the_app_is_built_in() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("web/app");
        let listed: BTreeSet<_> = FILES.iter().map(|file| folder.join(file.0)).collect();
        let mut found = BTreeSet::from_iter(files_under(folder));
        found.retain(|path| !path.to_string_lossy().ends_with(".d.ts"));
        assert_eq!(found, listed);
    }
}
