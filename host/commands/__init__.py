"""What a command is, and the table that HTTP, the WebSocket, the CLI and the console all use."""
