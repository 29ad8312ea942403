"""Single layers to compare with ncnn: a type with its parameters, and the shapes of its blobs without the batch."""

from dataclasses import dataclass, replace

LINE, MATRIX, PICTURE, VOLUME = BLOBS = (6,), (6, 5), (6, 5, 7), (6, 3, 5, 4)


@dataclass(frozen=True)
class Case:
    layer: str
    shapes: tuple
    outputs: int = 1
    span: tuple = (-2, 2)  # of the inputs' values. They are int32 for the layers that take that

    def __str__(self):
        return " ".join([self.layer, *("x".join(map(str, shape)) for shape in self.shapes)])


def case(layer, *shapes, **options):
    return Case(layer, shapes or (PICTURE,), **options)


def on_all(layer, blobs=BLOBS, inputs=1, **options):
    return [case(layer, *[shape] * inputs, **options) for shape in blobs]


def in_turn(cases):
    """For layers to which the shape means nothing: each case takes the next kind of blob."""
    return [replace(each, shapes=(BLOBS[number % 4],) * len(each.shapes)) for number, each in enumerate(cases)]


def equation(text):
    return f"Einsum -23300={len(text)}," + ",".join(str(ord(letter)) for letter in text)


POSITIVE, UNIT = {"span": (1.1, 3)}, {"span": (-0.9, 0.9)}

ELEMENTWISE = [
    *in_turn(
        [
            *map(case, ["AbsVal", "BNLL", "Sigmoid", "TanH", "Swish", "Mish", "Softplus", "Erf", "Noop", "DeepCopy"]),
            *map(case, ["ReLU", "ReLU 0=0.1", "Clip 0=-0.5 1=1", "Clip 1=0.5", "ELU", "ELU 0=1.0", "CELU 0=0.7"]),
            *map(case, ["SELU", "SELU 0=1.2 1=0.8", "GELU", "GELU 0=1", "Threshold 0=0.3", "Shrink 0=0.2 1=0.7"]),
            *map(case, ["HardSigmoid", "HardSigmoid 0=0.4 1=0.3", "HardSwish", "HardSwish 0=0.4 1=0.3"]),
            *map(case, ["Dropout", "Dropout 0=0.5", "Exp", "Exp 0=2.0 1=0.5 2=1.0", "Power 0=2.0 1=3.0 2=1.0"]),
            *map(case, ["Packing 0=1", "Cast 0=1 1=1"]),
            *(case(layer, **POSITIVE) for layer in ["Log", "Log 0=10.0 1=2.0 2=1.0", "Power 0=1.7"]),
            *(case(f"UnaryOp 0={n}", **POSITIVE if n in (5, 6, 8, 17, 25) else UNIT) for n in range(28)),
            *(case(f"BinaryOp 0={n}", LINE, LINE, **POSITIVE if n in (6, 9) else {}) for n in range(19)),
            *(case(f"BinaryOp 0={n} 1=1 2=1.5", **POSITIVE) for n in (1, 6, 8, 9)),
            *(case(f"Eltwise {p}", LINE, LINE, LINE) for p in ["0=0", "0=1", "0=2", "0=1 -23301=3,1.0,-0.5,2.0"]),
        ]
    ),
    *(
        case("BinaryOp 0=1", *pair)
        for pair in [
            (MATRIX, (6,)),
            ((5,), MATRIX),
            ((6, 6), (6,)),
            (PICTURE, (6,)),
            (PICTURE, (7,)),
            ((1,), PICTURE),
            (MATRIX, PICTURE),
            ((6, 1, 7), (1, 5, 7)),
            (VOLUME, (6,)),
            (VOLUME, (4,)),
            (VOLUME, (6, 3)),
            ((6, 3, 5), VOLUME),
        ]
    ),
    *on_all("Scale 0=6 1=1"),
    case("Scale 0=6"),
    *(case("Scale 0=-233", shape, LINE) for shape in BLOBS),
    *on_all("Bias 0=6"),
    *on_all("PReLU 0=6"),
    case("PReLU 0=1"),
    *on_all("GLU 0=0"),
    case("GLU 0=-1", VOLUME),
]

CONVOLUTION = [
    case("Convolution 0=4 1=3 6=216"),
    case("Convolution 0=4 1=3 11=2 2=2 12=1 3=1 13=2 4=1 14=2 15=0 16=1 5=1 6=144 9=1"),
    case("Convolution 0=4 1=3 4=1 14=2 18=0.5 5=1 6=216 9=2 -23310=1,0.1"),
    case("Convolution 0=4 1=2 3=2 4=-233 6=96 9=3 10=-0.5,1.0"),
    case("Convolution 0=4 1=2 3=2 4=-234 6=96 9=4"),
    case("Convolution 0=4 1=1 5=1 6=24 9=5", LINE),
    case("Convolution 0=2 1=3 6=18 9=6 -23310=2,0.2,0.5", MATRIX),
    case("ConvolutionDepthWise 0=6 1=3 3=2 4=1 5=1 6=54 7=6 9=1"),
    case("ConvolutionDepthWise 0=12 1=3 11=1 2=2 4=-233 18=1.0 6=36 7=6"),
    case("ConvolutionDepthWise 0=4 1=3 4=1 15=2 5=1 6=108 7=2"),
    case("Convolution1D 0=4 1=2 2=2 3=2 4=1 15=2 18=0.5 5=1 6=48 9=1", MATRIX),
    case("ConvolutionDepthWise1D 0=6 1=2 4=-234 6=12 7=6", MATRIX),
    case("Convolution3D 0=2 1=3 11=2 21=1 2=1 12=2 3=2 23=1 4=1 24=0 17=1 5=1 6=72", VOLUME),
    case("ConvolutionDepthWise3D 0=6 1=2 22=2 4=-233 6=48 7=6 9=1", VOLUME),
    case("Deconvolution 0=4 1=4 3=2 4=1 5=1 6=384 9=2 -23310=1,0.1"),
    case("Deconvolution 0=4 1=3 11=2 2=2 12=1 3=3 13=2 4=1 14=0 15=2 16=1 18=1 19=0 6=144"),
    case("Deconvolution 0=4 1=3 3=2 4=-233 20=14 21=10 6=216"),
    case("Deconvolution 0=4 1=3 3=2 4=-234 18=1 20=13 21=9 6=216"),
    case("DeconvolutionDepthWise 0=6 1=1 3=2 5=1 6=6 7=6"),
    case("DeconvolutionDepthWise 0=4 1=3 3=2 4=1 5=1 6=108 7=2 9=1"),
    case("Deconvolution1D 0=4 1=3 2=2 3=2 4=1 15=0 18=1 5=1 6=72", MATRIX),
    case("DeconvolutionDepthWise1D 0=6 1=3 3=2 4=-233 20=10 6=18 7=6", MATRIX),
    case("Deconvolution3D 0=2 1=2 21=3 3=2 13=1 24=1 18=1 19=0 20=1 5=1 6=144", VOLUME),
    case("DeconvolutionDepthWise3D 0=6 1=2 3=2 4=-233 25=7 26=9 27=6 6=48 7=6", VOLUME),
    case("DeformableConv2D 0=4 1=2 11=1 4=1 14=0 5=1 6=16 9=1", (2, 3, 4), (4, 3, 5), (2, 3, 5)),
    case("DeformableConv2D 0=4 1=1 11=2 2=2 3=2 6=16", (2, 5, 7), (4, 2, 4)),
    case("Unfold 1=3 11=2 2=2 12=1 3=2 13=1 4=1 14=0 15=2 16=1 18=0.5"),
    case("Unfold 1=2 4=-233"),
]

#: These take their weights as inputs, and so a batch of 1.
GIVEN_WEIGHTS = [
    case("Convolution 0=4 1=3 4=1 5=1 19=1", PICTURE, (4, 6, 3, 3), (4,)),
    case("ConvolutionDepthWise 0=6 1=3 7=6 19=1", PICTURE, (6, 1, 3, 2)),
    case("Convolution1D 0=4 1=3 19=1", MATRIX, (4, 6, 3)),
    case("Deconvolution 0=4 1=3 3=2 5=1 28=1", PICTURE, (6, 4, 3, 3), (4,)),
    case("DeconvolutionDepthWise 0=4 1=3 7=2 28=1", PICTURE, (6, 2, 3, 3)),
    case("Deconvolution1D 0=4 1=3 3=2 28=1", MATRIX, (6, 4, 3)),
]

POOLING = [
    *(case(f"Pooling 0={kind} 1=3 11=2 2=3 12=2 5={mode}") for kind in (0, 1) for mode in range(4)),
    *(case(f"Pooling 0=1 1=3 2=2 3=1 14=0 13=0 15=1 5={mode} 6={counts}") for mode in (0, 1) for counts in (0, 1)),
    case("Pooling 0=1 1=3 2=2 5=2 6=1"),
    case("Pooling 0=1 1=4 2=2 3=1 14=2 5=3"),
    case("Pooling 1=3 2=2 3=1"),
    *(case(f"Pooling 0={kind} {how}") for kind in (0, 1) for how in ("4=1", "7=1 8=3 18=2")),
    case("Pooling 0=1 7=1 8=-233 18=3"),
    case("Pooling 1=2 2=2", MATRIX),
    *(case(f"Pooling1D {p}", MATRIX) for p in ["1=2 2=2", "0=1 1=3 3=1 14=0 5=1", "0=1 4=1", "7=1 8=2"]),
    *(
        case(f"Pooling3D {p}", VOLUME)
        for p in ["1=2 21=1 2=2 22=1", "0=1 1=3 3=1 23=0 16=1", "4=1", "0=1 7=1 8=2 28=1"]
    ),
]

MATRICES = [
    case("InnerProduct 0=4 1=1 2=24 9=1", LINE),
    case("InnerProduct 0=4 1=1 2=20", MATRIX),
    case("InnerProduct 0=4 2=120", MATRIX),
    case("InnerProduct 0=4 1=1 2=840 9=2 -23310=1,0.1"),
    case("InnerProduct 0=4 2=1440", VOLUME),
    case("Gemm", MATRIX, (5, 3)),
    case("Gemm 0=0.5 1=2.0 2=1 3=1", (5, 6), (3, 5), (6, 3)),
    *(case("Gemm 1=0.5", MATRIX, (5, 3), c) for c in [(1,), (6,), (3,), (6, 1), (1, 3)]),
    *(case(f"Gemm 3=1 5=1 6=1 7=6 8=3 9=5 10={kind}", MATRIX) for kind in range(-1, 5)),
    case("Gemm 5=1 6=1 8=3 9=5 10=4 11=1 12=1 13=1 20=8 21=8 22=8", (6, 1, 5)),
    case("Gemm 4=1 7=4 9=6 14=1", MATRIX),
    case("Gemm 2=1 4=1 7=4 9=6 11=1 14=1", MATRIX, (4, 5)),
    case("Gemm 4=1 5=1 7=6 8=5 9=3", MATRIX),
    *(case(f"Gemm 3=1 5=1 6=1 8=3 9=70 10=4 18={term}", (6, 70)) for term in (400, 411, 602, 610, 800, 811)),
    case("Gemm 0=0.5 2=1 3=1 5=1 8=3 9=70 11=1 14=1 18=812", (70, 6)),
    *(
        case(f"MatMul 0={transposed}", a, b)
        for transposed, a, b in [
            (0, LINE, LINE),
            (0, LINE, MATRIX),
            (0, MATRIX, (5,)),
            (1, MATRIX, (3, 5)),
            (1, (7,), PICTURE),
            (0, VOLUME, (4,)),
            (0, PICTURE, (7, 2)),
            (1, PICTURE, PICTURE),
            (0, VOLUME, (3, 4, 2)),
            (0, (6, 1, 2, 5), VOLUME),
        ]
    ),
    case(equation("ii"), (5, 5)),
    case(equation("ij->i"), MATRIX),
    case(equation("ik,jk->ij"), MATRIX, (3, 5)),
    case(equation("ijl,ilk->ijk"), PICTURE, (6, 7, 2)),
    case(equation("imkl,ijm->ijkl"), VOLUME, (6, 2, 3)),
    case("Embed 0=4 1=200 2=1 3=800", LINE, span=(-20, 220)),
    case("Embed 0=4 1=200 3=800 18=2", LINE, span=(0, 200)),
]

ATTENTION = [
    case("MultiHeadAttention 0=8 1=2 2=40 3=5 4=5", MATRIX),
    case("MultiHeadAttention 0=8 1=4 2=64 5=1 6=0.3", (6, 8), (3, 8), (6, 3)),
    case("MultiHeadAttention 0=8 1=2 2=40 3=4 4=7 5=1", MATRIX, (3, 4), (3, 7), (2, 6, 3)),
    *(case(f"MultiHeadAttention 0=8 1=2 2=64 18={term}", (6, 8)) for term in (400, 611, 810)),
    case("SDPA", PICTURE, (6, 3, 7), (6, 3, 4)),
    case("SDPA 5=1 6=0.3", PICTURE, (2, 3, 7), (2, 3, 4), (5, 3)),
]

#: Without the two inputs and outputs of their caches.
CACHING = [
    case("MultiHeadAttention 0=8 1=2 2=64 7=1", (2, 8)),
    case("MultiHeadAttention 0=8 1=2 2=64 7=1", (2, 8), (3, 8)),
    case("SDPA 7=1", PICTURE, (6, 3, 7), (6, 3, 4)),
]

NORMALIZATION = [
    *on_all("BatchNorm 0=6 1=0.01"),
    *on_all("InstanceNorm 0=6", [PICTURE, VOLUME]),
    *on_all("InstanceNorm 0=1 1=0.1 2=0"),
    *on_all("GroupNorm 0=2 1=6 2=0.01"),
    case("GroupNorm 0=3 1=6 3=0"),
    *(
        case(f"{kind} 0={size} 1=0.01", shape)
        for kind in ("LayerNorm", "RMSNorm")
        for size, shape in [
            (6, LINE),
            (5, MATRIX),
            (7, PICTURE),
            (35, PICTURE),
            (4, VOLUME),
            (20, VOLUME),
            (60, VOLUME),
        ]
    ),
    case("LayerNorm 0=7 2=0"),
    case("RMSNorm 0=7 2=0"),
    *on_all("Normalize 0=1 1=1 3=1"),
    *(case(f"Normalize 2=2.5 3=6 {p}") for p in ["9=0", "9=1", "9=2", "0=1 4=0", "4=0"]),
    *(case(f"LRN 0={region} 1={size} 2=0.5 3=0.6 4=2.0") for region in (0, 1) for size in (3, 4)),
    *(case(f"Softmax 0={axis} 1=1", shape) for shape in BLOBS for axis in range(-1, len(shape) - 1)),
]

REDUCTION = [
    *in_turn([case(f"Reduction 0={n} 1=0 2=0.5 -23303=1,0 5=1", **POSITIVE if n == 9 else {}) for n in range(11)]),
    *on_all("Reduction 0=3"),
    case("Reduction 0=4 4=1"),
    case("Reduction 0=3 1=0 -23303=2,1,2 4=1 5=1"),
    case("Reduction 1=0 -23303=2,-1,1 5=1", VOLUME),
    *on_all("CumulativeSum 0=-1"),
]

MOVEMENT = [
    *on_all("Flatten"),
    *on_all("Reshape 0=-1 1=2"),
    *(case(f"Reshape {p}") for p in ["0=-1", "0=0 1=-1", "0=5 1=-1 2=0", "0=0 1=0 11=2 2=-1"]),
    case("Reshape 0=-1 1=2 11=0 2=0", VOLUME),
    case('Reshape 6="*(0w,0h),//(0c,2),-1"'),
    case('Reshape 6="1w,max(1h,2),trunc(/(0c,1.5))"', (6, 5, 4), (5, 6)),
    *(case(f"Squeeze {p}", (1, 3, 1, 1)) for p in ["0=1 11=1", "1=1 2=1", "-23303=2,0,-1"]),
    *(case("Squeeze 0=1 1=1 2=1", shape) for shape in [(1,), (1, 5), (1, 1, 1)]),
    *on_all("ExpandDims -23303=1,1", BLOBS[:3]),
    case("ExpandDims -23303=2,0,-1", MATRIX),
    *(case(f"Permute 0={n}", shape) for shape, count in zip(BLOBS, (1, 2, 6, 24), strict=True) for n in range(count)),
    *on_all("Flip -23300=1,0"),
    case("Flip -23300=2,-1,1", VOLUME),
    *on_all("Tile -23302=3,2,1,3"),
    case("Tile 0=1 1=2"),
    case("Tile -23302=4,1,2,1,1", MATRIX),
    *(case(f"Concat 0={axis}", shape, shape) for shape in BLOBS for axis in range(-1, len(shape) - 1)),
    case("Concat", PICTURE, (1, 5, 7), (3, 5, 7)),
    *on_all("ShuffleChannel 0=2", [PICTURE, VOLUME]),
    case("ShuffleChannel 0=2 1=1"),
    *(case(f"PixelShuffle 0=2 1={mode}", (8, 3, 5)) for mode in (0, 1)),
    *(case(f"Reorg 0=2 1={mode}") for mode in (0, 1)),
    case("Split", outputs=2),
]

CROPPING = [
    *on_all("Crop 0=1 1=2 13=1 2=1 3=2 4=9 14=-233 5=3"),
    *on_all("Crop 3=-233 4=-233 14=-233 5=-233 6=1 7=2 15=1 8=3"),
    *on_all("Crop -23309=1,1 -23310=1,-2 -23311=1,0"),
    case("Crop -23309=2,-3,-233 -23310=2,2147483647,2 -23311=2,-1,1"),
    case("Crop -23309=3,1,2,3 -23310=3,-233,0,5"),
    *(case("Crop 0=1 1=2 13=1 2=1", shape, (2,) * len(shape)) for shape in BLOBS),
    case("Crop 0=1 1=1", PICTURE, (3, 4)),
    case('Crop 19="1,//(0w,2)" 20="-(1c,1),0w" 21="0,2"', PICTURE, (4, 2, 2)),
    *(case("CopyTo 0=1 1=2 13=1 2=3", shape, (2,) * len(shape)) for shape in BLOBS),
    case("CopyTo -23309=2,-3,1 -23311=2,-1,0", PICTURE, (2, 5, 2)),
    *on_all("Slice -23300=3,1,-233,-233 1=0", outputs=3),
    *on_all("Slice -23302=2,1,-1 1=-1", outputs=3),
    *on_all("Padding 0=1 1=2 2=3 3=0 5=0.5 7=1 8=2"),
    *on_all("Padding 0=1 1=2 2=3 3=1 4=1 7=1 8=2"),
    *on_all("Padding 0=1 1=2 2=3 3=1 4=2 7=1 8=2"),
    *on_all("Padding 0=1 3=2 6=6", [PICTURE, VOLUME]),
]

RESAMPLING = [
    *(
        case(f"Interp 0={kind} {size}")
        for kind in (1, 2, 3)
        for size in ["1=2.0 2=3.0", "1=0.5 2=1.7", "1=1.1 2=2.0", "3=9 4=4", "3=8 4=12 6=1"]
    ),
    *(case(f"Interp 0={kind} 2=1.5", MATRIX) for kind in (1, 2, 3)),
    case("Interp 0=1 3=2 4=3", LINE),
    case("Interp 0=2 1=1.1 2=1.1"),
    case("Interp 0=2 1=1.5 2=1.5 6=1"),
    case("Interp 0=2 1=2.0 2=2.0 3=7 4=9"),
    *(case(f"Interp 0={kind} 5=1", PICTURE, (2, 8, 9)) for kind in (1, 2)),
    case('Interp 0=1 9="*(0w,2),+(1h,1)"', PICTURE, (2, 8, 9)),
    *(
        case(f"GridSample 0={kind} 1={border} 2={(kind + border) % 2}", PICTURE, (3, 4, 2), span=(-1.3, 1.3))
        for kind in (1, 2, 3)
        for border in (1, 2, 3)
    ),
    case("GridSample 3=1", PICTURE, (2, 3, 4), **UNIT),
    case("GridSample 1=2", VOLUME, (2, 3, 4, 3), **UNIT),
]

SUMS = {"span": (-120, 120)}

#: The products of these are exact, so that they agree as closely as those of floats.
QUANTISED = [
    case("Convolution 0=4 1=3 4=1 5=1 6=216 8=2 9=1"),
    case("Convolution 0=4 1=3 3=2 4=-233 6=216 8=1"),
    case("ConvolutionDepthWise 0=6 1=3 4=1 5=1 6=54 7=6 8=1"),
    case("ConvolutionDepthWise 0=6 1=3 6=54 7=6 8=2"),
    case("ConvolutionDepthWise 0=4 1=3 5=1 6=108 7=2 8=1"),
    case("InnerProduct 0=4 1=1 2=840 8=2 9=1"),
    case("InnerProduct 0=4 2=20 8=2", MATRIX),
]
DYNAMICALLY_QUANTISED = [
    case("Gemm 18=2", MATRIX, (5, 3), (3,)),
    case("Gemm 0=0.5 3=1 5=1 8=3 9=5 18=2", MATRIX),
    case("Gemm 2=1 4=1 7=4 9=6 18=2", MATRIX),
    case("MultiHeadAttention 0=8 1=2 2=64 18=2", (6, 8)),
    case("SDPA 18=2", PICTURE, (6, 3, 7), (6, 3, 4)),
    *on_all("Dequantize 0=1 1=1", **SUMS),
    case("Dequantize 0=6 1=6", **SUMS),
]

#: These give int8, which may be a step away.
QUANTISING = [
    case("Convolution 0=4 1=3 4=1 5=1 6=216 8=102 9=1"),
    case("ConvolutionDepthWise 0=6 1=3 4=1 5=1 6=54 7=6 8=101"),
    *on_all("Quantize 0=1", span=(-99, 99)),
    case("Quantize 0=6", span=(-99, 99)),
    *on_all("Requantize 0=1 1=1 2=1 3=1", **SUMS),
    case("Requantize 0=6 1=6 2=6 3=2 -23304=1,0.1", **SUMS),
]

EXACT = [
    *ELEMENTWISE,
    *CONVOLUTION,
    *POOLING,
    *MATRICES,
    *ATTENTION,
    *NORMALIZATION,
    *REDUCTION,
    *MOVEMENT,
    *CROPPING,
    *RESAMPLING,
    *QUANTISED,
    *DYNAMICALLY_QUANTISED,
]
