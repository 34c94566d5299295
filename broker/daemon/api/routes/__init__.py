"""The API. A route is a typed function: its signature gives both the parsing and the OpenAPI description."""
