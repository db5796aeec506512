"""A typed final answer: its schema, and the reading of the model's text as that type."""

import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from typing_extensions import TypedDict

from ferrule.tools.hints import usable
from ferrule.tools.schemas import schema_of
from ferrule.tools.validation import Validator, convert

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL)


class OutputType:
    """An agent's `output_type`, with the `schema` for the model. Raises TypeError if JSON cannot give it."""

    def __init__(self, kind: Any) -> None:
        kind = usable(kind)
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = schema_of(self._adapter)
        except PydanticUserError as error:
            raise TypeError(f"output_type {kind!r} is not a type that JSON can give") from error
        # Providers want an object with named properties at the root.
        self._wrapped = "properties" not in self.schema
        if self._wrapped:
            self._adapter = TypeAdapter(TypedDict("Answer", {"value": kind}))  # type: ignore[operator]
            self.schema = schema_of(self._adapter)
        self._validator = Validator(self.schema)

    def read(self, text: str) -> Any:
        """The answer as a value of the type. Raises Invalid."""
        fenced = _FENCED.fullmatch(text.strip())
        if fenced:  # as models without native structured output like to write it
            text = fenced[1]
        value = convert(self._adapter.validate_json, self._validator.read(text))
        return value["value"] if self._wrapped else value
