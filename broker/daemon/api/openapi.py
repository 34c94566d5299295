"""Build the OpenAPI document from the routes' signatures."""

import inspect
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, get_args

import msgspec

from broker.daemon.api.router import Route
from broker.model.views import Problem


def describe(routes: Sequence[Route], version: str) -> dict[str, Any]:
    components: dict[str, Any] = {}

    def schema(kind: Any) -> dict[str, Any]:
        # Each type is described alone, because msgspec refuses a union of structs that have no tags.
        kinds = (
            [each for each in get_args(kind) if each is not NoneType]
            if isinstance(kind, UnionType)
            else [kind]
        )
        schemas, found = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
        components.update(found)
        return schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}

    def content(media_type: str, kind: Any) -> dict[str, Any]:
        return {"content": {media_type: {} if kind is bytes else {"schema": schema(kind)}}}

    paths: dict[str, Any] = {}
    for route in routes:
        operation = {
            "operationId": route.function.__name__,
            "description": inspect.getdoc(route.function) or "",
            "parameters": [
                {
                    "name": name,
                    "in": "path" if in_path else "query",
                    "required": in_path,
                    "schema": schema(kind),
                }
                for name, kind in route.types.items()
                for in_path in [f"{{{name}}}" in route.path]
            ],
            "responses": {
                "200": {"description": "Success", **content(route.media_type, route.result)},
                "default": {"description": "A refusal", **content("application/json", Problem)},
            },
        }
        if route.body:
            media_type = "application/octet-stream" if route.body is bytes else "application/json"
            operation["requestBody"] = {"required": True, **content(media_type, route.body)}
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    info = {"title": "broker", "version": version}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": components}}
