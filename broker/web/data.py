"""Pass the page's questions on to the daemon. These are all that it can ask, and none changes anything."""

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from broker.client.streams import Streams
from broker.client.wire import Request, jobs_request
from broker.model.states import State

_UNFINISHED = [state for state in State if not state.is_final]


def data_routes(daemon: Streams) -> dict[str, Handler]:
    async def ask(request: Request) -> msgspec.Raw:
        return msgspec.Raw(await daemon.reply(request))

    async def overview(request: web.Request) -> web.Response:
        asked = request.query.get
        search = Request(
            "GET",
            "search",
            text=asked("text"),
            state=_UNFINISHED if asked("state") == "unfinished" else asked("state"),
            site=asked("site"),
            array=asked("array"),
            start=asked("start"),
        )
        parts = {"jobs": search, "sites": Request("GET", "sites"), "status": Request("GET", "status")}
        return json_response({name: await ask(part) for name, part in parts.items()})

    async def why(request: web.Request) -> web.Response:
        return json_response(await ask(Request("GET", "jobs", request.match_info["id"], "why")))

    async def diagnosis(request: web.Request) -> web.Response:
        ids, failures_only = request.query.getall("id", []), request.query.get("failures_only")
        return json_response(await ask(jobs_request("diagnoses", ids=ids, failures_only=failures_only)))

    return {"overview": overview, "why/{id}": why, "diagnosis": diagnosis}


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
