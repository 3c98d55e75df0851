"""XML elements that know their line, for messages."""

from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from raydet.data.faults import Faults
from raydet.errors import UserError
from raydet.files import read_text


def read_xml(path: Path, faults: Faults) -> ElementTree.Element | None:
    """The root element, with tags in lower case and without prefixes; None once a fault is added."""
    try:
        text = read_text(path)
    except UserError as error:
        faults.found.append(str(error))
        return None
    content = text.lstrip()
    skipped = text.count("\n", 0, len(text) - len(content))
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(_plain(tag), {**attributes, "#line": str(parser.CurrentLineNumber + skipped)})

    def refuse(*_: object) -> None:
        raise ValueError("the file declares an XML entity. Write the text out in its place.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(_plain(tag))
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        cause = f"broken XML: {expat.ErrorString(error.code)}. Repair the file, or export it again."
        faults.add(path, error.lineno + skipped, cause)
    except ValueError as error:
        faults.add(path, parser.CurrentLineNumber + skipped, error)
    else:
        return builder.close()
    return None


def line_of(element: ElementTree.Element) -> int:
    return int(element.attrib["#line"])


def text_of(element: ElementTree.Element, child: str) -> str:
    return element.findtext(child, "").strip()


def _plain(tag: str) -> str:
    return tag.rpartition(":")[2].lower()
