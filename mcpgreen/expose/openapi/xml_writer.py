"""Writes a value as the XML that its schema describes."""

from __future__ import annotations

import re
from typing import Any

from mcpgreen.expose.openapi.document import Document
from mcpgreen.expose.openapi.values import as_text, check_size_of_names, invalid
from mcpgreen.expose.openapi.xml_shapes import Shape, Shapes

_NAME = re.compile(r"([^\W\d][\w.-]*:)?[^\W\d][\w.-]*")
_STARTS_WITH_A_TAG = re.compile(r"\s*<([?!]|[^\W\d])")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A parser would change the white space that is escaped here.
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_IN_ATTRIBUTE = {**_IN_TEXT, **str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})}
_NIL = {"xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance", "xsi:nil": "true"}


def _is_markup(text: str) -> bool:
    """Whether a text is meant as XML, and not as words such as "<3"."""
    return bool(_STARTS_WITH_A_TAG.match(text)) and text.rstrip().endswith(">")


class _Element:
    """What has been written of an element. Its attributes are not yet escaped."""

    def __init__(self) -> None:
        self.attributes: dict[str, str] = {}
        self.content: list[str] = []


class XmlWriter:
    """Writes the argument that errors call `argument`. Its methods raise ToolError."""

    def __init__(self, document: Document, argument: str) -> None:
        self._shapes = Shapes(document)
        self._argument = argument
        # Earlier versions name a property's element by the property, whatever it refers to.
        self._names_by_component = document.version >= "3.2"
        self._size_of_names = 0

    def write(self, value: Any, schema: Any, name: str = "") -> str:
        """Return a document. Its root is called `name` if the schema does not name it."""
        shape = self._shapes.of(schema, value)
        if isinstance(value, str) and (_is_markup(value) or not shape.name):
            return value
        name = shape.name or shape.component or name
        if not name:
            raise invalid(self._argument, "give it as XML text, since its root has no name")
        items_name = self._shapes.of(shape.other_items).component or name
        return self._element(name, value, shape, items_name)

    def _element(self, name: str, value: Any, shape: Shape, items_name: str) -> str:
        element = _Element()
        name = self._qualified(name, shape, element, is_attribute=False)
        if value is None:
            element.attributes.update(_NIL)
        else:
            self._fill(element, value, shape, items_name)
        attributes = "".join(
            f' {key}="{text.translate(_IN_ATTRIBUTE)}"' for key, text in element.attributes.items()
        )
        return f"<{name}{attributes}>{''.join(element.content)}</{name}>"

    def _fill(self, element: _Element, value: Any, shape: Shape, items_name: str) -> None:
        """Put what a value holds into an element."""
        if isinstance(value, list):
            for index, item in enumerate(value):
                self._add(element, item, shape.item(index), items_name)
        elif isinstance(value, dict):
            # An XML Schema often requires its own order.
            for key in self._shapes.in_order(shape, value):
                if ":" in key and key not in shape.properties and not key.startswith("xml:"):
                    raise invalid(self._argument, f"the prefix of '{key:.60}' has no namespace")
                schema = shape.properties.get(key, shape.other_properties)
                self._add(element, value[key], schema, key)
        elif value is not None:
            element.content.append(self._text(value).translate(_IN_TEXT))

    def _add(self, parent: _Element, value: Any, schema: Any, inferred_name: str) -> None:
        """Put the node for a property or an item into its parent."""
        shape = self._shapes.of(schema, value)
        name = shape.name or (self._names_by_component and shape.component) or inferred_name
        node_type = shape.node_type(value)
        if node_type == "none":
            self._fill(parent, value, shape, inferred_name)
        elif node_type not in ("attribute", "text", "cdata"):
            parent.content.append(self._element(name, value, shape, name))
        elif value is None:
            return
        elif node_type == "attribute":
            name = self._qualified(name, shape, parent, is_attribute=True)
            if name in parent.attributes:
                raise invalid(self._argument, f"the attribute '{name:.60}' takes one value")
            parent.attributes[name] = self._text(value)
        elif node_type == "text":
            parent.content.append(self._text(value).translate(_IN_TEXT))
        else:
            text = self._text(value).replace("]]>", "]]]]><![CDATA[>")
            parent.content.append(f"<![CDATA[{text}]]>")

    def _qualified(self, name: str, shape: Shape, element: _Element, is_attribute: bool) -> str:
        """Return a name with its prefix, and declare its namespace on `element`."""
        prefix, namespace = shape.xml.get("prefix"), shape.xml.get("namespace")
        if is_attribute and namespace and not prefix:
            # An attribute is in no namespace unless it has a prefix.
            prefix = f"ns{len(element.attributes)}"
        name = f"{prefix}:{name}" if prefix else name
        if not _NAME.fullmatch(name):
            raise invalid(self._argument, f"'{name:.60}' cannot be a name in XML")
        if namespace:
            element.attributes[f"xmlns:{prefix}" if prefix else "xmlns"] = self._text(namespace)
        self._size_of_names += len(name) + len(str(namespace or ""))
        check_size_of_names(self._size_of_names)
        return name

    def _text(self, value: Any) -> str:
        if isinstance(value, (list, dict)):
            raise invalid(self._argument, "an attribute or a text cannot be a list or an object")
        text = as_text(value)
        if _NOT_IN_XML.search(text):
            raise invalid(self._argument, "XML cannot hold a control character")
        return text
