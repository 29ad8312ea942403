"""What is unsupported fails at load, in one message, which says where to cut the model."""

import re

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, defs, helper
from onnx.helper import make_node

import convolt
from convolt.formats.onnx.operators import OPERATORS
from tests.formats.onnx.models import normal, save, save_node

X = {"x": (1, 2, 5, 5)}
WEIGHTS = normal(2, 2, 3, 3)


def refusal(path, **options):
    with pytest.raises(convolt.ModelError) as caught:
        convolt.load(path, "cpu", **options)
    return str(caught.value).removeprefix(f"{path}: ")


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])])


def choice(condition, output, then, otherwise):
    return make_node("If", [condition], [output], then_branch=branch(*then), else_branch=branch(*otherwise))


@pytest.fixture
def detector(tmp_path):
    nodes = [
        make_node("Relu", ["x"], ["features"]),
        make_node("Neg", ["features"], ["boxes"]),
        make_node("Abs", ["x"], ["scores"]),
        make_node("NonMaxSuppression", ["boxes", "scores"], ["kept"], "nms"),
        make_node("NonZero", ["kept"], ["a"], "first"),
        make_node("NonZero", ["a"], ["b"], "second"),
        make_node("Cast", ["b"], ["c"], "widen", to=TensorProto.DOUBLE),
        make_node("Pad", ["c", "c"], ["d"], "border", mode="smear", extra=1),
        make_node("Add", ["d", "features"], ["y"]),
    ]
    return save(tmp_path, nodes, X)


def test_one_message_lists_every_node_by_type_name_and_attribute(detector):
    assert refusal(detector) == (
        'NonMaxSuppression "nms", NonZero "first", NonZero "second": the operator is not supported; '
        'Cast "widen": attribute "to": elements of type double are not supported; '
        'Pad "border": attribute "extra" is not supported and mode "smear" is not supported (only constant, edge, '
        "reflect, wrap). To run what comes before, load it with outputs=['boxes', 'scores']"
    )


def test_a_cut_runs_only_what_it_needs_in_the_order_asked_for(detector):
    x, names = normal(*X["x"]), ["scores", "x", "boxes", "features"]
    results = convolt.load(detector, "cpu", outputs=names).run({"x": x})
    assert list(results) == names
    np.testing.assert_array_equal(list(results.values()), [abs(x), x, -x.clip(0), x.clip(0)])
    assert "NonZero" not in refusal(detector, outputs=["kept"])


def test_the_cut_before_control_flow_has_what_the_branches_read(tmp_path):
    inner = choice("c", "y", [make_node("Abs", ["t"], ["a"])], [make_node("Neg", ["t"], ["b"])])
    path = save(tmp_path, [make_node("Relu", ["x"], ["t"]), inner], X, {"c": np.array(True)})
    assert refusal(path).endswith("not supported. To run what comes before, load it with outputs=['t']")


def save_function(folder, body, before=(), **attributes):
    """A model that calls a function of its own, which has the tensor "true" at hand."""
    true = make_node("Constant", [], ["true"], value=helper.make_tensor("", TensorProto.BOOL, [], [True]))
    function = helper.make_function("own", "F", ["in"], ["out"], [true, *body], [helper.make_opsetid("", 19)], ["k"])
    call = make_node("F", [before[-1].output[0] if before else "x"], ["y"], "call", domain="own", **attributes)
    return save(folder, [*before, call], X, functions=[function])


def test_a_cut_never_names_a_tensor_inside_a_function(tmp_path):
    failing = [make_node("Abs", ["in"], ["inside"]), make_node("Det", ["inside"], ["a"])]
    inner = choice("true", "b", failing, [make_node("Neg", ["in"], ["c"])])
    body = [choice("true", "out", [inner], [make_node("Neg", ["in"], ["d"])])]
    message = refusal(save_function(tmp_path, body, [make_node("Relu", ["x"], ["t"])]))
    assert 'Det "a"' in message and re.findall("outputs=.*", message) == ["outputs=['t']"]


def test_a_functions_attribute_reaches_into_its_branches(tmp_path):
    leaky = make_node("LeakyRelu", ["in"], ["a"])
    leaky.attribute.append(AttributeProto(name="alpha", ref_attr_name="k", type=AttributeProto.FLOAT))
    body, x = [choice("true", "out", [leaky], [make_node("Neg", ["in"], ["b"])])], normal(*X["x"])
    result = convolt.load(save_function(tmp_path, body, k=0.5), "cpu")(x)
    np.testing.assert_array_equal(result, np.maximum(x, x / 2))
    assert 'attribute "j" is not supported' in refusal(save_function(tmp_path, body, j=0.5))


def test_an_overload_chooses_among_functions(tmp_path):
    opsets, x = [helper.make_opsetid("", 19)], normal(*X["x"])
    functions = [
        helper.make_function("own", "F", ["a"], ["b"], [make_node(name, ["a"], ["b"])], opsets, overload=name)
        for name in ("Abs", "Neg")
    ]
    path = save(tmp_path, [make_node("F", ["x"], ["y"], domain="own", overload="Neg")], X, functions=functions)
    np.testing.assert_array_equal(convolt.load(path, "cpu")(x), -x)


def test_no_operator_ignores_an_attribute_that_it_does_not_know(tmp_path):
    names = [*OPERATORS, ("", "Swish")]
    nodes = [make_node(name, ["x"], [f"y{i}"], domain=domain, unheard_of=1) for i, (domain, name) in enumerate(names)]
    message = refusal(save(tmp_path, nodes, X, outputs=[node.output[0] for node in nodes], opset=24))
    listed = ", ".join(f'{node.op_type} "{node.output[0]}"' for node in nodes)
    assert message == f'{listed}: attribute "unheard_of" is not supported'


def test_every_default_is_that_of_the_schema():
    compared = 0
    for schema in defs.get_all_schemas():
        operator = OPERATORS.get((schema.domain, schema.name))
        defaults = operator and (operator.takes or operator.function).__kwdefaults__
        for name, attribute in schema.attributes.items() if defaults else ():
            if attribute.default_value.type and defaults.get(name) is not None:
                expected, compared = helper.get_attribute_value(attribute.default_value), compared + 1
                expected = expected.decode() if isinstance(expected, bytes) else pytest.approx(expected)
                assert defaults[name] == expected, (schema.name, name)
    assert compared > 100


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "message"),
    [
        ("Conv", [WEIGHTS], {"auto_pad": "VALID", "pads": [1] * 4}, "contradict"),
        ("ConvTranspose", [WEIGHTS], {"auto_pad": "SAME_UPPER", "pads": [2] * 4}, "contradict"),
        ("MaxPool", [], {"kernel_shape": [3, 3], "auto_pad": "SAME_LOWER", "pads": [0, 0, 1, 1]}, "contradict"),
        ("Conv", [WEIGHTS], {"kernel_shape": [2, 2]}, "differs from that of the weights"),
        ("DeformConv", [WEIGHTS, normal(1, 18, 3, 3)], {"pads": [0, 0, 1, 1]}, "offsets are not of the size"),
        ("Dropout", [], {"opset": 6, "is_test": 0}, "is_test"),
        ("Relu", [], {"opset": 5}, "too old"),
        ("Mod", [np.float32(2)], {"fmod": 1}, "remainder of floats"),
        ("ScatterND", [np.array([[0]]), normal(*X["x"])], {"reduction": "add"}, 'reduction "add" is not supported'),
        ("Gather", [np.array([0, 2])], {"axis": 1}, "outside an axis of 2"),
        *(
            (name, [], {}, "operator is not supported")
            for name in ("LSTM", "GRU", "RNN", "RoiAlign", "BitCast", "Loop")
        ),
    ],
)
def test_what_would_be_ignored_or_is_out_of_reach_is_refused(tmp_path, operator, constants, attributes, message):
    assert message in refusal(save_node(tmp_path, operator, X, constants, **attributes))


def test_pads_may_repeat_what_auto_pad_says(tmp_path):
    path = save_node(tmp_path, "Conv", X, [WEIGHTS], auto_pad="SAME_UPPER", pads=[1] * 4)
    assert convolt.load(path, "cpu").outputs[0].shape == X["x"]


def test_an_attribute_without_a_value_is_refused(tmp_path):
    node = make_node("Elu", ["x"], ["y"])
    node.attribute.append(AttributeProto(name="alpha", ref_attr_name="k", type=AttributeProto.FLOAT))
    assert '"alpha" has no value' in refusal(save(tmp_path, [node], X))


def test_top_k_has_a_limit(tmp_path):
    path = save_node(tmp_path, "TopK", {"x": [20000]}, [np.array([16385])], outputs=["y", "places"])
    assert "at most 16384" in refusal(path)


def test_nodes_may_come_in_any_order_but_not_in_a_circle(tmp_path):
    nodes, x = [make_node("Neg", ["t"], ["y"]), make_node("Abs", ["x"], ["t"])], normal(*X["x"])
    np.testing.assert_array_equal(convolt.load(save(tmp_path, nodes, X), "cpu")(x), -abs(x))
    assert "no tensor" in refusal(save(tmp_path, [nodes[0], make_node("Abs", ["y"], ["t"])], X))
