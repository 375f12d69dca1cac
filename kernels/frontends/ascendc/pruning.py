"""Removal of the declarations that the kernel's entry does not use, such as the host's `main`.

Host code needs the vendor's runtime, and is slow to compile. It is recognized from tokens: the file
is split into namespace-scope declarations, and one is kept if a kept one mentions its name.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import attrs

_LITERAL = (
    r"""R"(?P<delimiter>\w*)\(.*?\)(?P=delimiter)"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*'"""
)
_STRUCTURE = re.compile(rf"{_LITERAL}|^[ \t]*#[^\n]*|[{{}}();]", re.DOTALL | re.MULTILINE)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"')
_SCOPE = re.compile(r'\s*(?:(?:inline\s+)?namespace\b\s*([\w:\s]*)|extern\s*"C(?:\+\+)?"\s*)')
_ATTRIBUTE = re.compile(
    r"\b(?:__attribute__|alignas|decltype|CUBESIM_MIX)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
    r"|\[\[.*?\]\]|\boperator\s*(?:\(\)|[^\w\s(]+)"
)
_BRACKET = re.compile(r"<<|<=|>=|->|[<>()]")
_CLASS = re.compile(
    r"\s*(?:\w+\s+)*?(?:struct|class|union|enum)\b(?:\s+(?:class|struct)\b)?([^(=]*)$"
)
_NEXT_CHARACTER = re.compile(r"\s*(.?)")
_HOST_CODE = re.compile(
    r"<<<|\bacl(?:rt[A-Z]\w*|Init|Finalize)\s*\(|\bplatform_ascendc::|\bmatmul_tiling::|\bgert::"
    r"|\bstd::(?:cout|cerr|string|vector|map|[io]fstream)\b"
)
_PREDEFINED_NAMESPACES = {"AscendC", "std", "matmul", "ConvBackpropApi", "ConvCommonApi"}


@attrs.frozen(slots=False, eq=False)
class Declaration:
    """A declaration at namespace scope.

    Attributes:
        start: Its offset in the file.
        text: Its source.
        signature: The text before its body, without template arguments or attributes.
        namespaces: The names of the enclosing namespaces, outermost first.
    """

    start: int
    text: str
    signature: str
    namespaces: tuple[str, ...]

    @cached_property
    def identifiers(self) -> set[str]:
        return set(_IDENTIFIER.findall(_STRING.sub("", self.text)))

    @property
    def is_class(self) -> bool:
        return _CLASS.match(self.signature) is not None

    @property
    def is_device_code(self) -> bool:
        return "CUBESIM_DEVICE" in self.text

    @cached_property
    def names(self) -> list[str]:
        """The identifiers whose use requires this declaration. If none, it is always kept."""
        if match := _CLASS.match(self.signature):
            name = _IDENTIFIER.findall(re.split(r"(?<!:):(?!:)|\bfinal\b", match[1])[0])
            is_enum = re.search(r"\benum\b", self.signature)
            declarators = self.text if is_enum else self.text.rpartition("}")[2]
            return name[::-1] + _IDENTIFIER.findall(declarators if "{" in self.text else "")
        declarator = re.split(r"[(=\[]", _strip_pointer_parentheses(self.signature))[0]
        if re.search(r"\b(static_assert|operator)\b|\busing\s+namespace\b", declarator):
            return re.findall(r"(\w+)\s*::\s*operator", declarator)
        if "(" not in self.signature.partition("=")[0] and "," in self.signature:
            return re.findall(r"(\w+)\s*(?:[=,\[]|$)", self.signature.strip())
        qualified_name = re.search(r"(?:\w+\s*::\s*~?)*\w+\s*$", declarator)
        return _IDENTIFIER.findall(qualified_name[0])[::-1] if qualified_name else []

    @property
    def parameters(self) -> list[str]:
        """The text of each parameter of a function."""
        text = self.signature.partition("(")[2].rpartition(")")[0]
        while (shorter_text := re.sub(r"<[^<>]*>|\([^()]*\)", " ", text)) != text:
            text = shorter_text
        return [] if text.strip() in ("", "void") else text.split(",")

    @property
    def qualified_name(self) -> str:
        return "::".join(filter(None, (*self.namespaces, self.names[0])))


def _strip_pointer_parentheses(signature: str) -> str:
    """Turn `void (*name)(int)` into `void name(int)`."""
    return re.sub(r"^([^(=]*)\(\s*[*&]\s*(\w+)\s*\)", r"\1 \2", signature)


def _make_signature(head: str) -> str:
    """Remove the attributes, and the text in angle brackets."""
    head = _ATTRIBUTE.sub(lambda match: " operator " * match[0].startswith("operator"), head)
    parts, position, angle_depth, parenthesis_depth = [], 0, 0, 0
    for match in _BRACKET.finditer(head):
        parenthesis_depth += (match[0] == "(") - (match[0] == ")")
        if match[0] == "<" and not parenthesis_depth:
            if not angle_depth:
                parts.append(head[position : match.start()])
            angle_depth += 1
        elif match[0] == ">" and angle_depth and not parenthesis_depth:
            angle_depth, position = angle_depth - 1, match.end()
    return " ".join(parts if angle_depth else [*parts, head[position:]])


def split_declarations(text: str) -> Iterator[Declaration]:
    """Yield the declarations of preprocessed C++, looking inside namespaces."""
    start, depth, body_start = 0, 0, -1
    namespaces: list[str] = []
    for token in _STRUCTURE.finditer(text):
        symbol = token[0]
        if symbol == "{" and not depth and (scope := _SCOPE.fullmatch(text, start, token.start())):
            namespaces.append((scope[1] or "").strip())
            start = token.end()
        elif not depth and (symbol == "}" or symbol.lstrip().startswith("#")):
            del namespaces[len(namespaces) - (symbol == "}") :]
            start = start if text[start : token.start()].strip() else token.end()
        elif symbol in ("{", "("):
            if symbol == "{" and not depth and body_start < 0:
                body_start = token.start()
            depth += 1
        elif symbol in ("}", ")", ";"):
            depth = max(depth - (symbol != ";"), 0)
            if depth or symbol == ")":
                continue
            signature = _make_signature(
                text[start : token.start() if body_start < 0 else body_start]
            )
            if symbol == ";" or _ends_function(signature, text, token.end()):
                yield Declaration(start, text[start : token.end()], signature, tuple(namespaces))
                start, body_start = token.end(), -1


def _ends_function(signature: str, text: str, position: int) -> bool:
    """Return whether the brace before `position` closes a function's body."""
    next_character = _NEXT_CHARACTER.match(text, position)
    assert next_character is not None
    is_function = "(" in signature.partition("=")[0] and not _CLASS.match(signature)
    return is_function and next_character[1] not in (",", "{")


def select_declarations(declarations: list[Declaration], roots: Iterable[str]) -> set[Declaration]:
    """Return the declarations that the identifiers `roots` require, directly or not."""
    namespaces = _PREDEFINED_NAMESPACES.union(
        *(_IDENTIFIER.findall(" ".join(names)) for names in {d.namespaces for d in declarations})
    )
    by_name, pending = defaultdict[str, list[Declaration]](list), list[Declaration]()
    for declaration in declarations:
        if not _is_host_code(declaration, namespaces):
            owners = [name for name in declaration.names[1:] if name not in namespaces]
            is_member = owners and not declaration.is_class and "(" in declaration.signature
            for name in owners if is_member else declaration.names:
                by_name[name].append(declaration)
            pending += [] if declaration.names else [declaration]
    pending += [declaration for root in roots for declaration in by_name.pop(root, [])]
    selected = set()
    while pending:
        selected.add(declaration := pending.pop())
        for identifier in declaration.identifiers:
            pending += by_name.pop(identifier, [])
    return selected


def _is_host_code(declaration: Declaration, namespaces: set[str]) -> bool:
    if directive := re.match(
        r"\s*using\s+(?:namespace\s+(?:::)?|(?=\w+\s*::))(\w+)", declaration.text
    ):
        return directive[1] not in namespaces
    return not declaration.is_device_code and _HOST_CODE.search(declaration.text) is not None


def remove_declarations(text: str, declarations: Iterable[Declaration]) -> str:
    """Return `text` without `declarations`, which are in order, with its line numbers intact."""
    parts, position = [], 0
    for declaration in declarations:
        parts += [text[position : declaration.start], "\n" * declaration.text.count("\n")]
        position = declaration.start + len(declaration.text)
    return "".join([*parts, text[position:]])
