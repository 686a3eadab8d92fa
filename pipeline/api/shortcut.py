"""Call the sending routes without FastAPI's middleware, router and dependencies, which they do not use."""

from collections.abc import Sequence

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from pipeline.api.errors import error_response


class Shortcut:
    """For routes of `app` whose only argument is the request. The app keeps their document and their 405."""

    def __init__(self, app: FastAPI, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._routes = [route for route in routes if isinstance(route, APIRoute)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (route := self._route_for(scope)):
            await self._app(scope, receive, send)
            return
        try:
            response: Response = await route.endpoint(Request(scope, receive))
        except Exception as error:
            response = error_response(error)
            await response(scope, receive, send)
            if response.status_code == 500:
                raise  # So that the server logs it.
        else:
            await response(scope, receive, send)

    def _route_for(self, scope: Scope) -> APIRoute | None:
        if scope.get("method") != "POST":
            return None
        for route in self._routes:
            if match := route.path_regex.match(scope["path"]):
                parts = {name: kind.convert(match[name]) for name, kind in route.param_convertors.items()}
                scope.update(app=self._app, route=route, path_params=parts)
                return route
        return None
