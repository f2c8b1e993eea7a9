//! Servers. A function of the user's that one of these calls handles requests.

use super::Function;

/// An empty name stands for any function of the file.
pub const DISPATCHERS: &[Function] = &[
    ("/socketserver.py", "finish_request"),
    ("/starlette/", ""),
    ("/fastapi/", ""),
    ("/uvicorn/protocols/", "run_asgi"),
    // Starlette runs a handler that is not a coroutine in one of these threads.
    ("/anyio/_backends/", "run"),
    ("/gradio/", ""),
    ("/flask/app.py", "dispatch_request"),
    ("/django/core/handlers/", ""),
    ("/aiohttp/web_app.py", ""),
    ("/aiohttp/web_protocol.py", "_handle_request"),
    ("/tornado/web.py", "_execute"),
    ("/grpc/_server.py", ""),
];
