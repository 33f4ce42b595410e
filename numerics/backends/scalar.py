"""Compile arithmetic on single numbers, written in plain Python, with llvmlite.

numba needs a second to start and a tenth of one for each function, which a user would wait for with
each new loss. Formulas, and the searches that evaluate them, need so little of Python that they go
to LLVM directly, in milliseconds. Loops over examples and arrays remain numba's job.

Such code has three kinds of value: numbers, which are all doubles, vectors, and flat tuples of
both. A vector has no length, and ``vector[i:]`` is a view of it. The code may use assignments,
``if``, ``while``, ``for`` over a range or a tuple, `math`, `min`, `max`, `abs` and `int`, global
constants, other such functions, and `scratch` and `invoke`. Nothing raises: errors give NaN or ∞.
"""

import ast
import inspect
import math
import textwrap
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from numerics.backends.python_calls import (
    FROM_PYTHON,
    INDEX,
    NUMBER,
    VECTOR,
    as_builtin,
    emit_entry,
)
from numerics.core.checks import Floats

Function = TypeVar("Function")
ROUTINE = ir.FunctionType(NUMBER, [NUMBER, NUMBER, VECTOR, VECTOR, NUMBER])
"""``routine(first, second, data, out, label)``, which fills `out` and returns nothing of use."""

ARITHMETIC = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
ON_INTEGERS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
TO_INDEX = ir.FunctionType(INDEX, [NUMBER])
COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}
C_NAMES = {abs: "fabs", int: "trunc", math.gamma: "tgamma"}
"""The functions of `math` have their own names in C's library, and these others."""
FEW_PASSES = "sroa", "simplify_cfg", "always_inliner", "sroa", "instruction_combine", "simplify_cfg"
"""On searches and quadratures these do as well as LLVM's whole optimiser, in a fifth of its time.
A generated formula gets the whole, which drops the special functions' unused results."""


def scratch(size: int) -> Any:
    """A vector of a constant size, which lasts until the calling function returns."""
    raise NotImplementedError("This is for compiled code.")


def invoke(
    address: float, first: float, second: float, data: Floats, out: Floats, label: float
) -> None:
    """Call the `ROUTINE` at an address."""
    raise NotImplementedError("This is for compiled code.")


def in_any_order(function: Function) -> Function:
    """Mark a function whose sums and products may be rearranged.

    Code that calls one gets the whole optimiser, which runs loops in vector registers.
    """
    return function


def _minimum(a: float, b: float) -> float:
    return b if b < a else a


def _maximum(a: float, b: float) -> float:
    return b if b > a else a


def _is_nan(a: float) -> bool:
    return a != a


def _is_finite(a: float) -> bool:
    return abs(a) < math.inf


def _quotient(a: float, b: float) -> float:
    return math.floor(a / b)


def _remainder(a: float, b: float) -> float:
    return a - b * math.floor(a / b)


SPELT_OUT: dict[Any, Callable[..., Any]] = {
    min: _minimum,
    max: _maximum,
    math.isnan: _is_nan,
    math.isfinite: _is_finite,
    ast.FloorDiv: _quotient,
    ast.Mod: _remainder,
    ast.Pow: math.pow,
}


class _Record(ir.LiteralStructType):
    """The type of a tuple that has names, or vectors."""

    def __init__(self, fields: tuple[str, ...], values: list[Any]) -> None:
        super().__init__([value.type for value in values])
        self.fields, self.count = fields, len(values)


def _packed(emit: ir.IRBuilder, values: list[Any], fields: tuple[str, ...] = ()) -> Any:
    """A tuple. Only one of numbers, and without named `fields`, can be indexed."""
    kind = ir.ArrayType(NUMBER, len(values))
    if fields or any(value.type != NUMBER for value in values):
        kind = _Record(fields, values)
    result = kind(ir.Undefined)
    for index, value in enumerate(values):
        result = emit.insert_value(result, value, index)
    return result


@dataclass(frozen=True, eq=False)
class Source:
    """The text of one function, and the values of the global names in it."""

    text: str
    names: Mapping[str, Any]


@cache
def _source(function: Callable[..., Any]) -> Source:
    builtins = {each.__name__: each for each in (abs, int, min, max)}
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    enclosed = dict(zip(function.__code__.co_freevars, cells, strict=True))
    names = builtins | function.__globals__ | enclosed
    return Source(textwrap.dedent(inspect.getsource(function)), names)


class _Function(ast.NodeVisitor):
    """One function in LLVM, for given types of its arguments.

    Its result goes through a first, extra argument, since its type is known only at a ``return``.
    Each variable has a place in memory, which LLVM's optimiser turns into a register.
    """

    def __init__(self, module: ir.Module, made: dict, source: Source, types: list[Any]) -> None:
        (tree,) = ast.parse(source.text).body
        assert isinstance(tree, ast.FunctionDef)
        self.module, self.made, self.globals = module, made, source.names
        kind = ir.FunctionType(ir.VoidType(), [VECTOR, *types])
        self.code = ir.Function(module, kind, module.get_unique_name(f"own_{tree.name}"))
        self.code.linkage = "internal"
        self.code.attributes.add("alwaysinline")
        self.head = ir.IRBuilder(self.code.append_basic_block())
        self.emit = ir.IRBuilder(body := self.code.append_basic_block())
        self.places: dict[str, Any] = {}
        self.loops: list[dict[type, ir.Block]] = []
        self.result_type = NUMBER
        is_free = any(ast.unparse(each) == in_any_order.__name__ for each in tree.decorator_list)
        self.liberties = ("reassoc", "contract", "nsz") if is_free else ()
        for argument, value in zip(tree.args.args, self.code.args[1:], strict=True):
            self.store(ast.Name(argument.arg), value)
        self.run(tree.body[ast.get_docstring(tree) is not None :])
        self.emit.ret_void()
        self.head.branch(body)

    def generic_visit(self, node: ast.AST) -> None:
        raise SyntaxError(f"Compiled scalar code cannot hold {ast.unparse(node)!r}.")

    # Statements

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            assert len(target.elts) == value.type.count
            for index, part in enumerate(target.elts):
                self.store(part, self.emit.extract_value(value, index))
        elif isinstance(target, ast.Subscript):
            self.emit.store(value, self.element(self.visit(target.value), self.whole(target.slice)))
        else:
            assert isinstance(target, ast.Name)
            if target.id not in self.places:
                self.places[target.id] = self.head.alloca(value.type)
            self.emit.store(value, self.places[target.id])

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.store(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.store(node.target, self.visit(ast.BinOp(node.target, node.op, node.value)))

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_If(self, node: ast.If) -> None:
        with self.emit.if_else(self.truth(self.visit(node.test))) as branches:
            for branch, statements in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self.run(statements)

    def visit_For(self, node: ast.For) -> None:
        emit, values, zero, one = self.emit, None, INDEX(0), INDEX(1)
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "range":
            given = [self.whole(argument) for argument in node.iter.args]
            start, stop, step = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
        else:
            values = self.visit(node.iter)
            start, stop, step = zero, INDEX(values.type.count), one
        counter = self.in_memory(start)

        def goes_on() -> Any:
            before, after = (emit.icmp_signed(test, emit.load(counter), stop) for test in "<>")
            return emit.select(emit.icmp_signed(">", step, zero), before, after)

        self.places.pop(name := ast.unparse(node.target), None)
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id == name)
        stays_whole = sum(isinstance(each.ctx, ast.Store) for each in names) == 1
        with self.loop(goes_on):
            emit.store(emit.add(now := emit.load(counter), step, flags=["nsw"]), counter)
            if values is not None:
                self.store(node.target, emit.load(self.element(values, now)))
            else:
                self.store(node.target, now if stays_whole else emit.sitofp(now, NUMBER))
            self.run(node.body)
        self.places.pop(name, None)  # Its type holds for this loop alone.

    def visit_While(self, node: ast.While) -> None:
        with self.loop(lambda: self.truth(self.visit(node.test))):
            self.run(node.body)

    @contextmanager
    def loop(self, goes_on: Callable[[], Any]) -> Iterator[None]:
        test, body, end = (self.code.append_basic_block() for _ in range(3))
        self.emit.branch(test)
        self.emit.position_at_end(test)
        self.emit.cbranch(goes_on(), body, end)
        self.emit.position_at_end(body)
        self.loops.append({ast.Continue: test, ast.Break: end})
        yield
        self.loops.pop()
        self.emit.branch(test)
        self.emit.position_at_end(end)

    def visit_Break(self, node: ast.stmt) -> None:
        self.emit.branch(self.loops[-1][type(node)])
        self.emit.position_at_end(self.code.append_basic_block())

    visit_Continue = visit_Break

    def visit_Return(self, node: ast.Return) -> None:
        if node.value:
            value = self.visit(node.value)
            self.result_type = value.type
            self.emit.store(value, self.emit.bitcast(self.code.args[0], value.type.as_pointer()))
        self.emit.ret_void()
        self.emit.position_at_end(self.code.append_basic_block())

    # Expressions

    def in_memory(self, value: Any) -> Any:
        self.emit.store(value, place := self.head.alloca(value.type))
        return place

    def element(self, values: Any, index: Any) -> Any:
        """The address of an entry of a vector or a tuple."""
        if isinstance(values.type, ir.ArrayType):
            values = self.emit.bitcast(self.in_memory(values), VECTOR)
        return self.emit.gep(values, [index], inbounds=True)

    def whole(self, node: ast.expr) -> Any:
        """An index or the bound of a loop, in integers. Each of its terms must be whole."""
        if isinstance(node, ast.BinOp) and type(node.op) in ON_INTEGERS:
            operation = getattr(self.emit, ON_INTEGERS[type(node.op)])
            return operation(self.whole(node.left), self.whole(node.right), flags=["nsw"])
        if isinstance(node, ast.Name) and node.id in self.places:
            if (value := self.emit.load(self.places[node.id])).type == INDEX:
                return value
        elif isinstance(value := self.visit(node), ir.Constant):
            return INDEX(int(value.constant))
        # This conversion turns NaN into 0, where the plain one is undefined.
        convert = self.module.declare_intrinsic("llvm.fptosi.sat.i64", [NUMBER], TO_INDEX)
        return self.emit.call(convert, [value])

    def truth(self, value: Any) -> Any:
        return self.emit.fcmp_unordered("!=", value, NUMBER(0))

    def outer(self, node: ast.expr) -> Any:
        """The Python object that a global name, or an attribute of one, stands for."""
        if isinstance(node, ast.Attribute):
            return getattr(self.outer(node.value), node.attr)
        return self.globals[ast.unparse(node)]

    def constant(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):  # `Source` keeps it alive.
            return INDEX(value.ctypes.data).inttoptr(VECTOR)
        if isinstance(value, tuple):
            return ir.ArrayType(NUMBER, len(value))(list(map(float, value)))
        return NUMBER(float(value))

    def visit_Constant(self, node: ast.Constant) -> Any:
        return self.constant(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in self.places:
            value = self.emit.load(self.places[node.id])
            return self.emit.sitofp(value, NUMBER) if value.type == INDEX else value
        return self.constant(self.outer(node))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.value, ast.Name) and node.value.id not in self.places:
            return self.constant(self.outer(node))
        record = self.visit(node.value)
        return self.emit.extract_value(record, record.type.fields.index(node.attr))

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        return _packed(self.emit, list(map(self.visit, node.elts)))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        values = self.visit(node.value)
        if isinstance(node.slice, ast.Slice) and node.slice.lower and not node.slice.upper:
            return self.element(values, self.whole(node.slice.lower))
        return self.emit.load(self.element(values, self.whole(node.slice)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return self.emit.uitofp(self.emit.not_(self.truth(value)), NUMBER)
        return self.emit.fneg(value) if isinstance(node.op, ast.USub) else value

    def visit_BinOp(self, node: ast.expr) -> Any:
        chain = []  # A sum is nested to the left, and can be too long for recursion.
        while isinstance(node, ast.BinOp):
            chain.append(node)
            node = node.left
        total = self.visit(node)
        for link in reversed(chain):
            operator, right = type(link.op), self.visit(link.right)
            if operator in ARITHMETIC:
                total = getattr(self.emit, ARITHMETIC[operator])(total, right, flags=self.liberties)
            else:
                total = self.call(SPELT_OUT[operator], [total, right])
        return total

    def visit_Compare(self, node: ast.Compare) -> Any:
        emit, sides = self.emit, [self.visit(side) for side in (node.left, *node.comparators)]
        tests = [
            emit.fcmp_unordered("!=", left, right)
            if isinstance(operator, ast.NotEq)
            else emit.fcmp_ordered(COMPARISONS[type(operator)], left, right)
            for operator, left, right in zip(node.ops, sides, sides[1:], strict=False)
        ]
        return emit.uitofp(reduce(emit.and_, tests), NUMBER)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        place = self.in_memory(self.visit(node.values[0]))
        for later in node.values[1:]:
            holds = self.truth(self.emit.load(place))
            with self.emit.if_then(
                holds if isinstance(node.op, ast.And) else self.emit.not_(holds)
            ):
                self.emit.store(self.visit(later), place)
        return self.emit.load(place)

    def visit_IfExp(self, node: ast.expr) -> Any:
        emit, end, outcomes = self.emit, self.code.append_basic_block(), []
        while isinstance(node, ast.IfExp):  # A Piecewise can be too long for recursion, too.
            yes, no = self.code.append_basic_block(), self.code.append_basic_block()
            emit.cbranch(self.truth(self.visit(node.test)), yes, no)
            emit.position_at_end(yes)
            outcomes.append((self.visit(node.body), emit.block))
            emit.branch(end)
            emit.position_at_end(no)
            node = node.orelse
        outcomes.append((self.visit(node), emit.block))
        emit.branch(end)
        emit.position_at_end(end)
        result = emit.phi(outcomes[0][0].type)
        for value, block in outcomes:
            result.add_incoming(value, block)
        return result

    def visit_Call(self, node: ast.Call) -> Any:
        return self.call(self.outer(node.func), [self.visit(argument) for argument in node.args])

    def call(self, function: Any, arguments: list[Any]) -> Any:
        emit = self.emit
        if function is scratch:
            return self.head.alloca(NUMBER, int(arguments[0].constant))
        if function is invoke:
            address = emit.inttoptr(emit.fptosi(arguments[0], INDEX), ROUTINE.as_pointer())
            return emit.call(address, arguments[1:])
        if hasattr(function, "_fields"):
            return _packed(emit, arguments, function._fields)
        if function in (min, max):
            return reduce(lambda a, b: self.call(SPELT_OUT[function], [a, b]), arguments)
        function = SPELT_OUT.get(function, function)
        if not inspect.isfunction(function):
            name = C_NAMES.get(function, function.__name__)
            if name not in self.module.globals:
                kind = ir.FunctionType(NUMBER, [NUMBER] * len(arguments))
                ir.Function(self.module, kind, name).attributes.add("readnone")  # errno is not read
            return emit.call(self.module.globals[name], arguments)
        if function not in self.made:
            types = [argument.type for argument in arguments]
            self.made[function] = _Function(self.module, self.made, _source(function), types)
        result = self.head.alloca(self.made[function].result_type)
        emit.call(self.made[function].code, [emit.bitcast(result, VECTOR), *arguments])
        return emit.load(result)


@dataclass(frozen=True)
class Routine:
    """Machine code, which stays loaded for good, and the text it came from."""

    address: int
    source: str


_LOCK = threading.Lock()
_loaded: list[Source] = []
"""The sources of all compiled code, whose arrays it refers to."""


@cache
def _engine() -> tuple[Any, Any]:
    """LLVM's description of this processor, and its loader of code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@cache
def compile_scalar(
    function: Callable[..., Any] | Source,
    is_array: tuple[bool, ...] = (),
    records: tuple[tuple[int, Any], ...] = (),
) -> Routine:
    """Compile a function, and all that it calls, as a `ROUTINE`.

    With `is_array`, which has an entry for each argument, it is to be called `FROM_PYTHON`.
    `records` has the place and the class of each argument that then arrives field by field.
    """
    source = function if isinstance(function, Source) else _source(function)
    with _LOCK:
        _loaded.append(source)
        module, (machine, engine) = ir.Module(), _engine()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        entry = ir.Function(module, FROM_PYTHON if is_array else ROUTINE, f"entry_{len(_loaded)}")
        emit = ir.IRBuilder(entry.append_basic_block())
        result, made = emit.alloca(NUMBER), dict[Any, _Function]()

        def body(given: list[Any]) -> Any:
            for place, record in records:
                fields = slice(place, place + len(record._fields))
                given[fields] = [_packed(emit, given[fields], record._fields)]
            made[source] = _Function(module, made, source, [argument.type for argument in given])
            emit.call(made[source].code, [result, *given])
            return emit.load(result)

        if is_array:
            emit_entry(emit, is_array, body)
        else:
            emit.ret(body(list(entry.args)))

        parsed = llvm.parse_assembly(str(module))
        parsed.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        if source is function or any(each.liberties for each in made.values()):
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            for name in FEW_PASSES:
                getattr(passes, f"add_{name}_pass")()
        passes.run(parsed, builder)
        engine.add_module(parsed)
        engine.finalize_object()
        return Routine(engine.get_function_address(entry.name), source.text)


@cache
def for_python(function: Callable[..., float]) -> Callable[..., float]:
    """Compile a function for calls from Python, without the GIL.

    An argument that is annotated `Floats` must be a contiguous array of doubles. Nothing checks it.
    A named tuple is passed field by field, as ``*record``.
    """
    given = [each.annotation for each in inspect.signature(function).parameters.values()]
    records = {place: each for place, each in enumerate(given) if hasattr(each, "_fields")}
    is_array = [
        field is Floats
        for place, each in enumerate(given)
        for field in (each.__annotations__.values() if place in records else [each])
    ]
    return with_arguments(function, tuple(is_array), tuple(records.items()))


def with_arguments(
    function: Callable[..., Any] | Source,
    is_array: tuple[bool, ...],
    records: tuple[tuple[int, Any], ...] = (),
) -> Callable[..., float]:
    """The same without annotations. `is_array` has an entry for each argument from Python."""
    return as_builtin(compile_scalar(function, is_array, records).address)
