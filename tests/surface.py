"""The public surface as plain data, in the form that tests/released/surface.json holds."""

import inspect

import typer.main
from pydantic import BaseModel

import ntlguard
from ntlguard.cli.app import app


def flags():
    return {
        name: {
            "/".join([*it.opts, *it.secondary_opts]): {
                "switch": getattr(it, "is_flag", False),
                "default": it.default,
                "required": it.required,
                "multiple": it.multiple or it.nargs != 1,
            }
            for it in command.params
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def signatures():
    functions = {name: it for name in ntlguard.__all__ if inspect.isfunction(it := getattr(ntlguard, name))}
    functions |= {f"Model.{name}": getattr(ntlguard.Model, name) for name in ("forward", "preprocess")}
    return {
        name: [[it.name, it.kind.name, repr(it.default)] for it in inspect.signature(function).parameters.values()]
        for name, function in functions.items()
    }


def json_fields():
    results = (getattr(ntlguard, name) for name in ntlguard.__all__)
    schemas = {
        it.__name__: it.model_json_schema(mode="serialization")
        for it in results
        if isinstance(it, type) and issubclass(it, BaseModel)
    }
    return {name: sorted(set(_leaves(schema, schema.get("$defs"), ""))) for name, schema in schemas.items()}


def _leaves(schema, definitions, path):
    if "$ref" in schema:
        yield from _leaves(definitions[schema["$ref"].rpartition("/")[2]], definitions, path)
    elif "anyOf" in schema:
        for choice in schema["anyOf"]:
            yield from _leaves(choice, definitions, path)
    elif "properties" in schema:
        for name, inner in schema["properties"].items():
            yield from _leaves(inner, definitions, f"{path}.{name}".lstrip("."))
    elif isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        yield from _leaves(inner, definitions, f"{path}[]")
    else:
        yield from (f"{path}: {kind}" for kind in schema.get("enum", [schema.get("type")]))
