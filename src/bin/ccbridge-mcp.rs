//! The MCP server.

fn main() -> std::process::ExitCode {
    ccbridge::mcp_main()
}
