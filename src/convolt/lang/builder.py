"""Places operations in blocks as a kernel is traced, and turns symbolic integers into operations.

This is the language's whole optimiser. Equal pure operations are made once; index arithmetic is hoisted out of the
loops that it does not depend on; and a comparison that an enclosing loop or branch already implies is dropped.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

from convolt.lang import ir
from convolt.lang.ir import Primitive
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Factor, Index, Int, Operation, Product, Symbol, bounds, is_comparison, product

AnyOp = TypeVar("AnyOp", bound=ir.Op)


@dataclass
class _Scope:
    block: ir.Block
    is_loop: bool = False
    negatives: list[Int] = field(default_factory=list)  # indices that are known to be below zero in here
    made: dict[tuple[object, ...], ir.Result] = field(default_factory=dict)


class Builder:
    def __init__(self, is_on_cpu: bool = False) -> None:
        #: A CPU has masks for single lanes, and lacks a GPU's special functions.
        self.is_on_cpu = is_on_cpu
        self.body: ir.Block = []
        self._scopes = [_Scope(self.body)]
        self._homes: dict[ir.Op, tuple[int, _Scope]] = {}
        self._bindings: dict[str, ir.Result] = {}

    def emit(self, op: AnyOp) -> AnyOp:
        """Append `op` to the current block."""
        for operand in op.operands:
            if not isinstance(op, ir.Loop) or operand is not op.counter:
                self._depth(operand)
        return self._place(op, len(self._scopes) - 1)

    def pure(self, op: ir.Result) -> ir.Result:
        """An operation that equals `op`, which must depend on its operands alone."""
        key = (type(op), *(value.hex() if isinstance(value, float) else value for value in vars(op).values()))
        for scope in self._scopes:
            if key in scope.made:
                return scope.made[key]
        depth, needed = len(self._scopes) - 1, max(map(self._depth, op.operands), default=0)
        if isinstance(op, ir.Constant | ir.Parameter | ir.Identifier):
            depth = 0
        elif op.type in (ir.INDEX, ir.BOOL):  # never out of a branch: the other side would pay for it
            while depth > needed and self._scopes[depth].is_loop:
                depth -= 1
        self._scopes[depth].made[key] = op
        return self._place(op, depth)

    @contextmanager
    def scope(self, block: ir.Block, given: Int = 1, counter: ir.Counter | None = None) -> Iterator[None]:
        """Trace into `block`, where the condition `given` holds. With a `counter`, it is a loop's body."""
        self._scopes.append(_Scope(block, counter is not None))
        self.assume(given)
        if counter:
            self._homes[counter] = len(self._scopes) - 1, self._scopes[-1]
        yield
        self._scopes.pop()

    @contextmanager
    def outermost(self) -> Iterator[None]:
        """Trace ahead of all the loops and branches that are open."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        yield
        self._scopes = scopes

    def assume(self, condition: Int) -> None:
        """Take `condition` to hold from here to the end of the current block."""
        self._scopes[-1].negatives += [comparison.left - comparison.right for comparison in comparisons(condition)]

    def bind(self, name: str, op: ir.Result) -> None:
        """Give the symbol called `name` its value."""
        self._bindings[name] = op

    def simplify(self, condition: Int) -> Int:
        """`condition` without the comparisons that are known to hold here."""
        if not (parts := comparisons(condition)):
            return condition
        known = [negative for scope in self._scopes for negative in scope.negatives]
        return product(
            comparison.left < comparison.right
            for comparison in parts
            if not any(bounds(comparison.left - comparison.right - negative)[1] <= 0 for negative in known)
        )

    def condition(self, condition: Int) -> ir.Result:
        if not isinstance(condition, Index):
            return self.pure(ir.Constant(ir.BOOL, bool(condition)))
        tests = [self._less(each.left, each.right) for each in comparisons(condition)] or [self._less(0, condition)]
        return reduce(lambda a, b: self._compute(Primitive.AND, a, b), sorted(tests, key=self._depth))

    def index(self, x: Int) -> ir.Result:
        if not isinstance(x, Index):
            return self.pure(ir.Constant(ir.INDEX, int(x)))
        # Outer terms come first, so that their sum leaves the loop. Among equals, multiples of a launch parameter
        # come last: they are what differs between the unrolled copies of a statement.
        terms = [(self._product(factors), scale, self._is_uniform(factors)) for factors, scale in x.terms]
        terms.sort(key=lambda term: (self._depth(term[0]), term[2]))
        addends = [op if n == 1 else self._compute(Primitive.MULTIPLY, op, self.index(n)) for op, n, _ in terms]
        addends += [self.index(x.constant)] * (x.constant != 0)
        return reduce(lambda a, b: self._compute(Primitive.ADD, a, b), addends)

    def _is_uniform(self, factors: Product) -> bool:
        return all(isinstance(self._bindings[s.name], ir.Parameter) for factor in factors for s in factor.symbols)

    def _product(self, factors: Product) -> ir.Result:
        ops = [self._factor(factor) for factor in sorted(factors, key=lambda factor: not self._is_uniform((factor,)))]
        return reduce(lambda a, b: self._compute(Primitive.MULTIPLY, a, b), sorted(ops, key=self._depth))

    def _factor(self, factor: Factor) -> ir.Result:
        if isinstance(factor, Symbol):
            return self._bindings[factor.name]
        left, right = factor.left, factor.right
        match factor.kind:
            case "div" | "mod":
                return self._divide(left, right, remainder=factor.kind == "mod")
            case "min":
                return self._select(self._less(left, right), left, right)
            case "max":
                return self._select(self._less(left, right), right, left)
            case "less":
                return self._select(self._less(left, right), 1, 0)

    def _divide(self, x: Int, divisor: Int, remainder: bool) -> ir.Result:
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            primitive, by = (
                (Primitive.AND, divisor - 1) if remainder else (Primitive.SHIFT_RIGHT, divisor.bit_length() - 1)
            )
            return self._compute(primitive, self.index(x), self.index(by))
        primitive, dividend = Primitive.REMAINDER if remainder else Primitive.DIVIDE, self.index(x)
        if bounds(x)[0] >= 0:
            return self._compute(primitive, dividend, self.index(divisor))
        # For x < 0, x // d is ~(~x // d) and x % d is d + ~(~x % d), where ~x is not negative.
        sign = self._select(self._less(x, 0), -1, 0)
        result = self._compute(primitive, self._compute(Primitive.XOR, dividend, sign), self.index(divisor))
        result = self._compute(Primitive.XOR, result, sign)
        if remainder:
            return self._compute(Primitive.ADD, result, self._compute(Primitive.AND, sign, self.index(divisor)))
        return result

    def _less(self, a: Int, b: Int) -> ir.Result:
        return self.pure(ir.Compute(ir.BOOL, Primitive.LESS, (self.index(a), self.index(b))))

    def _select(self, condition: ir.Result, a: Int, b: Int) -> ir.Result:
        return self.pure(ir.Compute(ir.INDEX, Primitive.SELECT, (condition, self.index(a), self.index(b))))

    def _compute(self, primitive: Primitive, a: ir.Result, b: ir.Result) -> ir.Result:
        assert a.type == b.type and a.type.dtype in (DType.INDEX, DType.BOOL)
        return self.pure(ir.Compute(a.type, primitive, (a, b)))

    def _place(self, op: AnyOp, depth: int) -> AnyOp:
        # A loop or branch joins its parent when it closes, so whatever is hoisted lands ahead of it.
        self._scopes[depth].block.append(op)
        self._homes[op] = depth, self._scopes[depth]
        return op

    def _depth(self, op: ir.Result) -> int:
        depth, scope = self._homes[op]
        if depth >= len(self._scopes) or self._scopes[depth] is not scope:
            raise ValueError("a value is used outside the loop or branch that made it; keep it in a variable")
        return depth


def comparisons(condition: Int) -> list[Operation]:
    """The comparisons of which `condition` is the conjunction; none if it has another form."""
    match condition:
        case Index(terms=((factors, 1),), constant=0) if all(map(is_comparison, factors)):
            return [factor for factor in factors if isinstance(factor, Operation)]
    return []
