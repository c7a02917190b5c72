/* The results follow from the ops' definitions, or come from ONNX's reference evaluator. */
#include "onnx/examples.h"

#include "base/arithmetic.h"

#define SHAPE(...)                                                                                 \
    {                                                                                              \
        WEFT_COUNT_OF(int64_t, __VA_ARGS__), {                                                     \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define ROWS "s = Shape x\nrows = Slice s [0] [1]\n"
#define AXIS ROWS "axis = Sub rows [1]\n"
#define POINTS "c = Slice x [0] [1] [1]\nm = Mul c 0.3\np = Sub m 0.5\n" /* p is -0.2 and 0.7 */
#define WHOLE "i = Cast x to=7\n"
#define BYTES "q = Cast x to=2\nz = Cast 1 to=2\nv = Cast [-128,127,2] to=3\nn = Cast 0 to=3\n"
#define FILTER "i = Unsqueeze q [1]\nw = Reshape v [1,1,3]\n"
#define STEPS "t = Transpose x\nm = Mul t 0.25\nsteps = Unsqueeze m [2]\n"
#define VOLUME "v = Unsqueeze x [0,1,4]\n"
#define SIGNAL "signal = Unsqueeze x [2]\n"
#define IMAGE "image = Unsqueeze x [0,1]\n"
#define SIDES "graph a\nr = Neg x\nend r\ngraph b\nr = Mul x x\nend r\n"
#define BRANCHES "then_branch=%a else_branch=%b"
#define RUNNING_SUM "graph f h v\nn = Add h v\nend n n\n"

/* clang-format off */
const example examples[] = {
    /* Lengths and axes that follow from the shape, and changes between opsets */
    {13, ROWS "t = Concat [-1] rows axis=0\ny = Reshape x t", SHAPE(3, 2), {1, 2, 3, 4, 5, 6}},
    {13, ROWS "y = Slice x [0] rows [1]", SHAPE(2, 2), {1, 2, 4, 5}},
    {13, ROWS "t = Concat rows [2] axis=0\ny = Expand 7.0 t", SHAPE(2, 2), {7, 7, 7, 7}},
    {13, ROWS "t = Concat [1] rows axis=0\ny = Tile x t", SHAPE(2, 6),
     {1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}},
    {13, ROWS "t = Concat [0] rows [0,-1] axis=0\ny = Pad x t 9.0", SHAPE(2, 4),
     {9, 9, 1, 2, 9, 9, 4, 5}},
    {13, ROWS "t = Concat [0] rows [0,0] axis=0\ny = Pad x t mode=reflect", SHAPE(2, 5),
     {3, 2, 1, 2, 3, 6, 5, 4, 5, 6}},
    {13, "y = Slice x [-9] [-99] [1] [-1]", SHAPE(2, 1), {1, 4}},
    {13, "big = Add 9007199254740992 1\ni = Cast x to=7\np = Pad i [0,1,0,-3] big\n"
         "odd = Mod p 2\ny = Cast odd to=1", SHAPE(2, 1), {1, 1}},
    {13, ROWS "n = Squeeze rows\ny = Range n 5 1", SHAPE(3), {2, 3, 4}},
    {18, AXIS "y = ReduceMax x axis", SHAPE(2, 1), {3, 6}},
    {18, "a y = Split x axis=1 num_outputs=2", SHAPE(2, 1), {3, 6}},
    {13, "y = Gather x [-1,0] axis=1", SHAPE(2, 2), {3, 1, 6, 4}},
    {13, "y = GatherND x [1,-1]", {0, {0}}, {6}},
    {14, "y = CumSum x 1 exclusive=1 reverse=1", SHAPE(2, 3), {5, 3, 0, 11, 6, 0}},
    {26, "y = CumProd x 0", SHAPE(2, 3), {1, 2, 3, 4, 10, 18}},
    {29, "l = Log x\ns = LogCumSumExp l axis=1\ny = Exp s", SHAPE(2, 3), {1, 3, 6, 4, 9, 15}},
    {22, "m = Slice x [1] [3] [1]\ny = Det m", {0, {0}}, {-3}},
    {29, "y = GeGLU x x", SHAPE(2, 3), {0.84134475, 3.9089995, 8.9878509, 15.999493, 24.999993, 36}},
    {28, "y = SwiGLU x x alpha=0.0", SHAPE(2, 3), {0.5, 2, 4.5, 8, 12.5, 18}},
    {18, "y = ScatterElements x [0,2,0]@2x3 x axis=1 reduction=mul", SHAPE(2, 3),
     {3, 2, 6, 96, 5, 30}},
    {18, "y = ScatterND x [0]@2x1 x reduction=max", SHAPE(2, 3), {4, 5, 6, 4, 5, 6}},
    {29, "y = ScatterND x [1]@2x1 x reduction=mean", SHAPE(2, 3), {1, 2, 3, 3, 4, 5}},
    {24, "y = TensorScatter x [8.0,9.0]@2x2 [0,2] axis=1 mode=circular", SHAPE(2, 3),
     {8, 9, 3, 9, 5, 8}},
    {13, IMAGE "v i = MaxPool image kernel_shape=[2,2] pads=[0,1,0,0]\ny = Cast i to=1",
     SHAPE(1, 1, 1, 3), {3, 4, 5}},
    {29, "c = Unsqueeze x [1]\ny = CausalConvWithState c [10.0,1.0]@1x1x2", SHAPE(2, 1, 3),
     {1, 12, 23, 4, 45, 56}},
    {20, IMAGE "y = GridSample image [0.0,0.0,1.0,-0.5]@1x1x2x2", SHAPE(1, 1, 1, 2), {3.5, 1.5}},
    {20, IMAGE "far = Div [1.0,-1.0,-1.0,1.0]@1x1x2x2 [1.0e-9,1.0e-9,0.0,0.0]@1x1x2x2\n"
         "y = GridSample image far padding_mode=border", SHAPE(1, 1, 1, 2), {3, 4}},
    {20, IMAGE "s = Shape image\nmirror = AffineGrid [-1.0,0.0,0.0,0.0,1.0,0.0]@1x2x3 s\n"
         "y = GridSample image mirror mode=cubic padding_mode=reflection", SHAPE(1, 1, 2, 3),
     {3, 2, 1, 6, 5, 4}},
    {22, "a = RandomNormalLike x mean=2.0 scale=0.0\nb = RandomNormal shape=[3] mean=1.0 scale=0.0\n"
         "c = RandomUniformLike x low=4.0 high=4.0\nd = RandomUniform shape=[1] low=8.0 high=8.0\n"
         "y = Sum x a b c d", SHAPE(2, 3), {16, 17, 18, 19, 20, 21}},
    {22, "m = Mod x 2.0 fmod=1\ny = Bernoulli m", SHAPE(2, 3), {1, 0, 1, 0, 1, 0}},
    {22, "m = Mul x 100.0\nc = Multinomial m sample_size=2\ny = Cast c to=1", SHAPE(2, 2),
     {2, 2, 2, 2}},
    {13, "m = Mod x 2.0 fmod=1\ny = NonZero m", SHAPE(2, 3), {0, 0, 1, 0, 2, 1}},
    {11, "c = Cast [0,1] to=9\ny = Compress x c axis=-1", SHAPE(2, 1), {2, 5}},
    {11, "c = Greater x 2.5\nf = Reshape c [-1]\ny = Compress x f", SHAPE(4), {3, 4, 5, 6}},
    {11, "m = Mod x 4.0 fmod=1\nu f i c = Unique m sorted=0\nv = Cast u to=7\n"
         "y = Concat v f c axis=0", SHAPE(12), {1, 2, 3, 0, 0, 1, 2, 3, 2, 2, 1, 1}},
    {11, "m = Mod x 2.0 fmod=1\nu f y = Unique m axis=1", SHAPE(3), {1, 0, 1}},
    {11, "s = Unsqueeze x axes=[0]\n"
         "b = Identity [0.0,0.0,2.0,2.0,0.0,0.0,2.0,3.0,5.0,5.0,1.0,1.0]@1x3x4\n"
         "y = NonMaxSuppression b s 2 0.5 2.5 center_point_box=1", SHAPE(3, 3),
     {0, 0, 2, 0, 1, 2, 0, 1, 1}},
    {14, "y = Trilu x 1", SHAPE(2, 3), {0, 2, 3, 0, 0, 6}},
    {11, "v y = TopK x [2]", SHAPE(2, 2), {2, 1, 2, 1}},
    {12, "y = Einsum x x equation=ik,jk->ij", SHAPE(2, 2), {14, 32, 32, 77}},
    {6, "y = Clip x min=2.0 max=5.0", SHAPE(2, 3), {2, 2, 3, 4, 5, 5}},
    {12, "y = Hardmax x axis=0", SHAPE(2, 3), {0, 0, 0, 0, 0, 1}},
    {13, "y = Hardmax x axis=0", SHAPE(2, 3), {0, 0, 0, 1, 1, 1}},
    {13, "y = NegativeLogLikelihoodLoss x [0,2]", {0, {0}}, {-3.5}},
    {13, IMAGE "y = MaxPool image kernel_shape=[2,2]", SHAPE(1, 1, 1, 2), {5, 6}},
    {13, IMAGE "k = Slice image [0] [2] [3]\ny = Conv image k pads=[0,1,0,0]", SHAPE(1, 1, 1, 3),
     {22, 46, 58}},
    {13, VOLUME "k = Slice v [0] [2] [3]\ny = Conv v k pads=[1,0,0,0,0,0]",
     SHAPE(1, 1, 2, 2, 1), {14, 23, 46, 58}},
    {13, VOLUME "k = Slice v [0] [1] [3]\ny = ConvTranspose v k",
     SHAPE(1, 1, 3, 3, 1), {1, 2, 3, 8, 13, 18, 16, 20, 24}},
    {13, VOLUME "y = ConvTranspose v [2.0]@1x1x1x1x1 [0.5] output_padding=[1,0,0]",
     SHAPE(1, 1, 3, 3, 1), {2.5, 4.5, 6.5, 8.5, 10.5, 12.5, 0.5, 0.5, 0.5}},
    {13, VOLUME "y = ConvTranspose v [2.0]@1x1x1x1x1 output_shape=[4,3,1]",
     SHAPE(1, 1, 4, 3, 1), {2, 4, 6, 8, 10, 12, 0, 0, 0, 0, 0, 0}},
    {13, "q = Slice x [0] [1]\nk = Transpose x\ns = MatMul q k\n" /* the mask broadcasts one query */
         "t = Add s [0.0,-1000.0,-1000.0,0.0]@2x2\np = Softmax t\ny = MatMul p x",
     SHAPE(2, 3), {1, 2, 3, 4, 5, 6}},
    {13, "y = Resize x - [1.0,2.0] mode=linear", SHAPE(2, 6),
     {1, 1.25, 1.75, 2.25, 2.75, 3, 4, 4.25, 4.75, 5.25, 5.75, 6}},
    {13, ROWS "t = Concat rows rows axis=0\ny = Resize x - - t mode=linear", SHAPE(2, 2),
     {1.25, 2.75, 4.25, 5.75}},
    {18, "c = Unsqueeze x [0]\ny = GroupNormalization c [2.0] [1.0] num_groups=1", SHAPE(1, 2, 3),
     {-1.927695, -0.756617, 0.414461, 1.585539, 2.756617, 3.927695}},
    {23, IMAGE "y = Attention image image image is_causal=1 scale=0.0", SHAPE(1, 1, 2, 3),
     {1, 2, 3, 2.5, 3.5, 4.5}},
    {29, "y = Relu x", SHAPE(2, 3), {1, 2, 3, 4, 5, 6}},
    {31, "y = MatMul x [1.0]@3x1", SHAPE(2, 1), {6, 15}},
    {29, "a = Log1p x\ny = Expm1 a", SHAPE(2, 3), {1, 2, 3, 4, 5, 6}},
    {29, "a = Unsqueeze x [0]\ny = Gemm a [1.0,2.0]@2x1 [0.5] transA=1", SHAPE(1, 3, 1),
     {9.5, 12.5, 15.5}},
    {29, "y = Gemm [1.0,0.0,-1.0] x transA=1 transB=1", SHAPE(2), {-2, -2}},
    {29, "y = MeanVarianceNormalization x axes=[1] epsilon=0.1835034", SHAPE(2, 3),
     {-1, 0, 1, -1, 0, 1}},
    {28, "a = Tile x [2,2]\nb = Reshape a [1,2,2,6]\nc = Slice b [0] [2] [3]\n"
         "d = Mul c [1.0,10.0]@2x1x1\ny = SpaceToDepth d blocksize=2 mode=CRD",
     SHAPE(1, 8, 1, 1), {1, 2, 4, 5, 10, 20, 40, 50}},
    {19, ROWS "t = Concat [0,-1,0] rows axis=0\ny = Pad x t mode=wrap", SHAPE(2, 4),
     {2, 3, 2, 3, 5, 6, 5, 6}},

    /* Forms that are valid but seldom seen */
    {12, "y = Einsum x [1.0,2.0]@1x2 equation=ij,jk->ik", SHAPE(2, 2), {6, 12, 15, 30}},
    {12, "c = Slice x [0] [1] [1]\ny = Einsum c [1.0,2.0,3.0]@4x3 equation=ij,jk->ik",
     SHAPE(2, 3), {4, 8, 12, 16, 32, 48}},
    {13, "t = Transpose x\nu = Unsqueeze t [0]\n"
         "y = ConvTranspose u [1.0]@3x1x3 [0.5] strides=[2] auto_pad=SAME_UPPER",
     SHAPE(1, 1, 4), {6.5, 6.5, 21.5, 15.5}},
    {13, "t = Transpose x\nu = Unsqueeze t [0]\n"
         "y = ConvTranspose u [1.0]@3x1x3 [0.5] strides=[2] auto_pad=SAME_LOWER output_shape=[4]",
     SHAPE(1, 1, 4), {6.5, 21.5, 15.5, 15.5}},
    {13, "t = Transpose x\nu = Unsqueeze t [0]\n"
         "y = ConvTranspose u [1.0]@3x1x3 [0.5] strides=[2] output_shape=[1,1,6]",
     SHAPE(1, 1, 6), {6.5, 6.5, 21.5, 15.5, 15.5, 0.5}},
    {13, VOLUME "y = Conv v [1.0,10.0]@1x1x2x1x1 auto_pad=SAME_LOWER", SHAPE(1, 1, 2, 3, 1),
     {10, 20, 30, 41, 52, 63}},
    {13, "none = Slice [1] [0] [0]\ny = Resize x - [1.0,2.0] none", SHAPE(2, 6),
     {1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6}},

    /* Elementwise */
    {22, POINTS "a = Sin p\nb = Cos p\nd = Tan p\ne = Asin p\nf = Acos p\ng = Atan p\n"
         "y = Concat a b d e f g axis=1",
     SHAPE(2, 6), {-0.1986693, 0.9800666, -0.20271, -0.2013579, 1.772154, -0.1973955, 0.6442177,
      0.7648422, 0.8422885, 0.7753975, 0.7953988, 0.610726}},
    {22, POINTS "a = Sinh p\nb = Cosh p\nd = Tanh p\ne = Asinh p\nf = Atanh p\ng = Erf p\n"
         "y = Concat a b d e f g axis=1",
     SHAPE(2, 6), {-0.201336, 1.020067, -0.1973753, -0.1986901, -0.2027325, -0.2227026, 0.7585838,
      1.255169, 0.6043678, 0.6526666, 0.8673006, 0.6778013}},
    {22, POINTS "a = Acosh c\nb = Log c\nd = Sqrt c\ne = Exp c\nf = Reciprocal c\ng = Neg c\n"
         "y = Concat a b d e f g axis=1",
     SHAPE(2, 6), {0, 0, 1, 2.718282, 1, -1, 2.063437, 1.386294, 2, 54.59815, 0.25, -4}},
    {22, POINTS "a = Abs p\nb = Sign p\nd = Floor p\ne = Ceil p\nf = Round p\ng = Relu p\n"
         "y = Concat a b d e f g axis=1",
     SHAPE(2, 6), {0.2, -1, -1, 0, 0, 0, 0.7, 1, 0, 1, 1, 0.7}},
    {22, POINTS "a = Sigmoid p\nb = Softplus p\nd = Softsign p\ne = Mish p\nf = HardSwish p\n"
         "g = PRelu p [0.5]\ny = Concat a b d e f g axis=1",
     SHAPE(2, 6), {0.450166, 0.5981389, -0.1666667, -0.1071448, -0.09333333, -0.09999999, 0.6681878,
      1.103186, 0.4117647, 0.5611485, 0.4316667, 0.7}},
    {22, POINTS "a = LeakyRelu p alpha=0.3\nb = Elu p alpha=2.0\nd = Celu p alpha=0.5\n"
         "e = Selu p\nf = Gelu p\ng = Gelu p approximate=tanh\ny = Concat a b d e f g axis=1",
     SHAPE(2, 6), {-0.06, -0.3625385, -0.16484, -0.3186893, -0.08414806, -0.08414857, 0.7, 0.7, 0.7,
      0.7354907, 0.5306255, 0.5305701}},
    {22, POINTS "y = PRelu p [0.5,2.0]@2x1x1", SHAPE(2, 2, 1), {-0.1, 0.7, -0.4, 0.7}},
    {24, "m = Sub x 6.0\nl = Mul m 0.0\nn = Log l\ny = Swish n alpha=2.0", SHAPE(2, 3), {0}},
    {24, POINTS "a = Swish p\nb = Swish p alpha=2.0\nd = HardSigmoid p\n"
         "e = HardSigmoid p alpha=0.16666667\nf = ThresholdedRelu p alpha=0.5\n"
         "g = Shrink p bias=0.25\ny = Concat a b d e f g axis=1",
     SHAPE(2, 6), {-0.0900332, -0.08026247, 0.46, 0.4666667, 0, 0, 0.4677315, 0.5615288, 0.64,
      0.6166667, 0.7, 0.45}},
    {13, POINTS "a = Sum p c 1.0\nb = Mean p c m\nd = Max p m 0.5\ne = Min p m 0.5\n"
         "f = Mod p 0.3 fmod=1\ng = Pow c p\ny = Concat a b d e f g axis=1",
     SHAPE(2, 6), {1.8, 0.3666667, 0.5, -0.2, -0.2, 1, 5.7, 1.966667, 1.2, 0.5, 0.1, 2.639016}},
    {13, POINTS "a = Pow c 2.0\nb = Pow c 0.5\nd = Pow c [3]@1x1\ne = Div c m\n"
         "y = Concat a b d e axis=1", SHAPE(2, 4), {1, 1, 1, 3.333333, 16, 2, 64, 3.333333}},
    {13, WHOLE "a = Pow i 2.0\ny = Clip a 3 20", SHAPE(2, 3), {3, 4, 9, 16, 20, 20}},
    {16, POINTS "a = Equal c 4.0\nb = Less c 4.0\nd = LessOrEqual c 4.0\ne = Greater c 1.0\n"
         "f = GreaterOrEqual c 1.0\ny = Concat a b d e f axis=1",
     SHAPE(2, 5), {0, 1, 1, 0, 1, 1, 0, 1, 1, 1}},
    {13, "t = Greater x 2.5\nm = Mod x 2.0 fmod=1\nu = Cast m to=9\na = And t u\nb = Or t u\n"
         "c = Xor a b\nd = Not c\ny = Where d x -1.0", SHAPE(2, 3), {-1, 2, 3, -1, 5, -1}},
    {20, "z = Sub x 2.0\nq = Div [-1.0,0.0,1.0] z\nr = Div q [0.0,1.0,0.0]\na = IsNaN r\n"
         "b = IsInf r detect_negative=0\nc = IsInf r\nd = Xor b c\ny = Concat a d axis=1",
     SHAPE(2, 6), {0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0}},
    {18, WHOLE "a = BitwiseAnd i 6\nb = BitwiseOr a 8\nc = BitwiseXor b i\nd = BitwiseNot c\n"
         "y = CastLike d x", SHAPE(2, 3), {-10, -9, -10, -9, -10, -9}},
    {13, "u = Cast x to=2\nn = Cast [1,2,0] to=2\na = BitShift u n direction=LEFT\n"
         "b = BitShift u n direction=RIGHT\ny = Concat a b axis=0",
     SHAPE(4, 3), {2, 8, 3, 8, 20, 6, 0, 0, 3, 2, 1, 6}},
    {13, "a mask = Dropout x 0.5\nb = Dropout a\ny = Where mask b 0.0",
     SHAPE(2, 3), {1, 2, 3, 4, 5, 6}},

    /* Constants and layout */
    {13, "a = Constant value=[1.0,-2.0,0.5]@1x3\nb = Constant value_floats=[2.0,3.0,4.0]\n"
         "c = Constant value_float=0.5\nd = Mul x a\ny = Sum d b c",
     SHAPE(2, 3), {3.5, -0.5, 6, 6.5, -6.5, 7.5}},
    {15, "a = Constant value_int=10\nb = Constant value_ints=[1,2]\nn = Size x\n"
         "s = Shape x start=-1\nc = Mul n a\nd = Add b c\ny = Concat d s axis=0",
     SHAPE(3), {61, 62, 3}},
    {13, "s = Shape x\na = ConstantOfShape s value=[2.5]@1\nb = ConstantOfShape [3]\n"
         "c = Identity x\ny = Sum a b c", SHAPE(2, 3), {3.5, 4.5, 5.5, 6.5, 7.5, 8.5}},
    {13, IMAGE "a = Flatten image axis=3\nb = Transpose a\nc = Flatten b axis=2\n"
         "y = Flatten c axis=0", SHAPE(1, 6), {1, 4, 2, 5, 3, 6}},
    {13, AXIS "a = Unsqueeze x axis\nb = Transpose a\ny = Squeeze b axis",
     SHAPE(3, 2), {1, 4, 2, 5, 3, 6}},
    {13, AXIS "y = Slice x [2] [0] axis [-1]", SHAPE(2, 2), {3, 2, 6, 5}},
    {13, ROWS "t = Concat [1] rows axis=0\na y = Split x t axis=1", SHAPE(2, 2), {2, 3, 5, 6}},
    {13, "y a = Split x", SHAPE(1, 3), {1, 2, 3}},
    {11, "a y = Split x split=[2,1] axis=-1", SHAPE(2, 1), {3, 6}},
    {13, "y = Tile x [2,1]", SHAPE(4, 3), {1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6}},
    {2, "y = Pad x pads=[0,1,0,0] value=7.0", SHAPE(2, 4), {7, 1, 2, 3, 7, 4, 5, 6}},
    {19, ROWS "t = Concat rows [1] axis=0\ny = Pad x t - [1] mode=wrap",
     SHAPE(2, 6), {2, 3, 1, 2, 3, 1, 5, 6, 4, 5, 6, 4}},
    {19, ROWS "t = Concat rows [1] axis=0\ny = Pad x t - [1] mode=edge",
     SHAPE(2, 6), {1, 1, 1, 2, 3, 3, 4, 4, 4, 5, 6, 6}},
    {18, "y = CenterCropPad x [4,2]", SHAPE(4, 2), {0, 0, 1, 2, 4, 5, 0, 0}},
    {13, "a = Concat x x axis=1\nb = Reshape a [1,12,1,1]\n"
         "c = DepthToSpace b blocksize=2 mode=CRD\ny = SpaceToDepth c blocksize=2",
     SHAPE(1, 12, 1, 1), {1, 2, 6, 2, 3, 4, 3, 4, 5, 1, 5, 6}},
    {13, "a = Reshape x [1,6,1,1]\nb = Concat a [7.0,8.0]@1x2x1x1 axis=1\n"
         "y = DepthToSpace b blocksize=2", SHAPE(1, 2, 2, 2), {1, 3, 5, 7, 2, 4, 6, 8}},

    /* Indexing */
    {13, "y = Gather x -1", SHAPE(3), {4, 5, 6}},
    {13, "y = GatherElements x [2,0,-2,1]@2x2 axis=1", SHAPE(2, 2), {3, 1, 5, 5}},
    {13, "y = GatherND x [2,0]@2x1 batch_dims=1", SHAPE(2), {3, 4}},
    {10, "y = Scatter x [1,0]@2x1 [7.0,8.0]@2x1 axis=1", SHAPE(2, 3), {1, 7, 3, 8, 5, 6}},
    {18, "y = ScatterElements x [-1,-1,0,1]@2x2 [10.0,20.0]@2x2 axis=1 reduction=add",
     SHAPE(2, 3), {1, 2, 33, 14, 25, 6}},
    {18, "y = ScatterND x [0,2,1,0]@2x2 [7.0,8.0]", SHAPE(2, 3), {1, 2, 7, 8, 5, 6}},
    {18, "y = ScatterND x [1,1]@2x1 x reduction=add", SHAPE(2, 3), {1, 2, 3, 9, 12, 15}},
    {11, "y = OneHot [2,-3] 3 [-1.0,5.0] axis=0", SHAPE(3, 2), {-1, 5, -1, -1, 5, -1}},
    {14, "a = EyeLike x k=1\nb = Trilu x upper=0\ny = Sub b a", SHAPE(2, 3), {1, -1, 0, 4, 5, -1}},
    {10, "y = ReverseSequence x [3,2] batch_axis=0 time_axis=1", SHAPE(2, 3), {3, 2, 1, 5, 4, 6}},

    /* Signals */
    {17, SIGNAL "y = DFT signal 2", SHAPE(2, 2, 2), {3, 0, -1, 0, 9, 0, -1, 0}},
    {20, SIGNAL "y = DFT signal 4 onesided=1", SHAPE(2, 3, 2),
     {6, 0, -2, -2, 2, 0, 15, 0, -2, -5, 5, 0}},
    {20, SIGNAL ROWS "axis = Sub rows [2]\ny = DFT signal - axis inverse=1", SHAPE(2, 3, 2),
     {2.5, 0, 3.5, 0, 4.5, 0, -1.5, 0, -1.5, 0, -1.5, 0}},
    {20, SIGNAL "z = DFT signal onesided=1\ny = DFT z 3 inverse=1 onesided=1", SHAPE(2, 3, 1),
     {1, 2, 3, 4, 5, 6}},
    {17, SIGNAL "y = STFT signal 2 [1.0,2.0]", SHAPE(2, 1, 2, 2), {5, 0, -3, 0, 14, 0, -6, 0}},
    {17, SIGNAL ROWS "y = STFT signal rows - rows onesided=0", SHAPE(2, 1, 2, 2),
     {3, 0, -1, 0, 9, 0, -1, 0}},
    {17, "a = HannWindow 3\nb = HammingWindow 3 periodic=0\nc = BlackmanWindow 3\n"
         "y = Concat a b c axis=0", SHAPE(9),
     {0, 0.75, 0.75, 0.0869565, 1, 0.0869565, 0, 0.63, 0.63}},
    {17, "y = MelWeightMatrix 2 10 4000 0.0 2000.0", SHAPE(6, 2),
     {1, 0, 0, 1, 0, 0.5, 0, 0, 0, 0, 0, 0}},

    /* Products and reductions */
    {13, "y = Gemm x x [1.0,2.0] transB=1", SHAPE(2, 2), {15, 34, 33, 79}},
    {13, "y = Gemm x x [1.0]@1x1 transA=1 alpha=0.5 beta=-2.0",
     SHAPE(3, 3), {6.5, 9, 11.5, 9, 12.5, 16, 11.5, 16, 20.5}},
    {13, "y = MatMul x [1.0,0.0,-2.0]", SHAPE(2), {-5, -8}},
    {13, BYTES "s = MatMulInteger q v z\ny = Cast s to=1", SHAPE(2), {131, 134}},
    {13, BYTES FILTER "s = ConvInteger i w z pads=[1,0]\ny = Cast s to=1", SHAPE(2, 1, 2),
     {2, 131, 389, 134}},
    {13, BYTES "w = Unsqueeze v [1]\ns = QLinearMatMul q 0.5 z w 0.5 n 1.0 z\ny = Cast s to=1",
     SHAPE(2, 1), {34, 35}},
    {13, BYTES FILTER "b = Cast [10] to=6\ns = QLinearConv i 0.5 z w 0.5 n 0.375 z b pads=[1,0]\n"
         "y = Cast s to=1", SHAPE(2, 1, 2), {9, 95, 255, 97}},
    {13, "q = QuantizeLinear x 0.5\na = DequantizeLinear q 0.5\nv = Cast [-128,127,2]@3x1 to=3\n"
         "w = DequantizeLinear v 0.25\ny = MatMul a w", SHAPE(2, 1), {33, 33.75}},
    {13, "c = Sub x 2.0\nq s z = DynamicQuantizeLinear c\ny = Cast q to=1", SHAPE(2, 3),
     {0, 51, 102, 153, 204, 255}},
    {12, "g = Einsum x x equation=...k,jk\ny = Einsum g equation=ii->i", SHAPE(2), {14, 77}},
    {12, "y = Einsum x [1.0,2.0] [3.0,4.0,5.0] equation=ij,i,j->j", SHAPE(3), {27, 48, 75}},
    {18, "a = ReduceSum x [1]\nb = ReduceProd x [1]\nd = ReduceMean x [1]\ne = ReduceMin x [1]\n"
         "f = ReduceSumSquare x [1]\ny = Concat a b d e f axis=1",
     SHAPE(2, 5), {6, 6, 2, 1, 14, 15, 120, 5, 4, 77}},
    {13, "a = ReduceL1 x axes=[1]\nb = ReduceL2 x axes=[1]\nd = ReduceLogSum x axes=[1]\n"
         "e = ReduceLogSumExp x axes=[1]\ny = Concat a b d e axis=1",
     SHAPE(2, 4), {6, 3.741657, 1.791759, 3.407606, 15, 8.774964, 2.70805, 6.407606}},
    {18, WHOLE "y = ReduceMean i keepdims=0", {0, {0}}, {3}},
    {18, "y = ReduceSumSquare x noop_with_empty_axes=1", SHAPE(2, 3), {1, 4, 9, 16, 25, 36}},
    {13, "m = Mod x 2.0 fmod=1\na = ArgMax m axis=1\nb = ArgMax m axis=1 select_last_index=1\n"
         "c = ArgMin m axis=1\ny = Concat a b c axis=1", SHAPE(2, 3), {0, 2, 1, 1, 1, 0}},
    {26, "y = CumProd x 1", SHAPE(2, 3), {1, 2, 6, 4, 20, 120}},
    {13, ROWS "y a = TopK x rows largest=0", SHAPE(2, 2), {1, 2, 4, 5}},

    /* Norms and losses */
    {17, "y = LayerNormalization x [1.0,2.0,3.0] [0.5,0.0,-0.5]",
     SHAPE(2, 3), {-0.7247356, 0, 3.174207, -0.7247356, 0, 3.174207}},
    {17, "y = LayerNormalization x [1.0,2.0,3.0] epsilon=0.0",
     SHAPE(2, 3), {-1.224745, 0, 3.674234, -1.224745, 0, 3.674234}},
    {17, "a b c = LayerNormalization x [2.0] [1.0] axis=0\ny = Sum a b c",
     SHAPE(2, 3), {2.157844, 3.328922, 4.5, 5.671078, 6.842156, 8.013234}},
    {23, "y = RMSNormalization x [1.0,2.0,3.0]",
     SHAPE(2, 3), {0.4629095, 1.851638, 4.166186, 0.7895419, 1.973855, 3.552938}},
    {21, "c = Unsqueeze x [0]\ny = GroupNormalization c [2.0,3.0] [1.0,0.0] num_groups=1",
     SHAPE(1, 2, 3), {-1.927695, -0.756617, 0.414461, 0.8783085, 2.634925, 4.391542}},
    {22, "c = Unsqueeze x [0]\ny = InstanceNormalization c [2.0,3.0] [1.0,0.0]",
     SHAPE(1, 2, 3), {-1.449471, 1, 3.449471, -3.674207, 0, 3.674207}},
    {15, "y = BatchNormalization x [2.0]@3 [1.0]@3 [1.0,2.0,0.0] [4.0,1.0,9.0]",
     SHAPE(2, 3), {1, 1, 2.999999, 3.999996, 6.99997, 4.999998}},
    {15, "a b c = BatchNormalization x [2.0]@3 [1.0]@3 [1.0]@3 [4.0]@3 training_mode=1\n"
         "y = Sum a b c",
     SHAPE(2, 3), {3.975005, 4.075005, 4.175004, 7.974996, 8.074996, 8.174995}},
    {13, "c = Unsqueeze x [2,3]\ny = LRN c size=2 alpha=0.5",
     SHAPE(2, 3, 1, 1), {0.5443311, 0.6756757, 1.239392, 0.6511718, 0.6177745, 1.066968}},
    {22, "a = LpNormalization x p=1\nb = LpNormalization x axis=0\ny = Concat a b axis=0",
     SHAPE(4, 3), {0.1666667, 0.3333333, 0.5, 0.2666667, 0.3333333, 0.4, 0.2425356, 0.3713907,
      0.4472136, 0.9701425, 0.9284767, 0.8944272}},
    {13, "y = MeanVarianceNormalization x axes=[1]",
     SHAPE(2, 3), {-1.224745, 0, 1.224745, -1.224745, 0, 1.224745}},
    {13, "a = Softmax x\nb = LogSoftmax x axis=0\ny = Concat a b axis=0",
     SHAPE(4, 3), {0.09003057, 0.2447285, 0.6652409, 0.09003057, 0.2447285, 0.6652409, -3.048587,
      -3.048587, -3.048587, -0.04858734, -0.04858734, -0.04858734}},
    {13, "a b = SoftmaxCrossEntropyLoss x [0,2] [1.0,2.0,3.0] reduction=sum\ny = Add a b",
     SHAPE(2, 3), {1.222818, 2.222818, 3.222818, 1.222818, 2.222818, 3.222818}},

    /* Windows */
    {22, IMAGE "y = Conv image [1.0,-2.0,3.0,0.5]@1x1x2x2 [10.0] auto_pad=SAME_LOWER",
     SHAPE(1, 1, 2, 3), {10.5, 14, 17.5, 10, 21.5, 24}},
    {22, IMAGE "y = ConvTranspose image [1.0,-2.0,3.0]@1x1x1x3 strides=[1,2] auto_pad=SAME_UPPER",
     SHAPE(1, 1, 2, 6), {1, -2, 5, -4, 9, -6, 4, -8, 17, -10, 21, -12}},
    {22, IMAGE "y = AveragePool image kernel_shape=[2,2] pads=[0,1,0,0] count_include_pad=1",
     SHAPE(1, 1, 1, 3), {1.25, 3, 4}},
    {22, VOLUME "y = MaxPool v kernel_shape=[2,2,1]", SHAPE(1, 1, 1, 2, 1), {5, 6}},
    {22, IMAGE "y = LpPool image kernel_shape=[1,2] p=3",
     SHAPE(1, 1, 2, 2), {2.080084, 3.271066, 5.738793, 6.986368}},
    {22, IMAGE "a = GlobalAveragePool image\nb = GlobalMaxPool image\ny = Concat a b axis=1",
     SHAPE(1, 2, 1, 1), {3.5, 6}},
    {22, "c = Unsqueeze x [0]\na = GlobalAveragePool c\nb = GlobalMaxPool c\nd = GlobalLpPool c\n"
         "y = Concat a b d axis=2", SHAPE(1, 2, 3), {2, 3, 3.741657, 5, 6, 8.774964}},
    {7, "y = Upsample x scales=[1.0,2.0]", SHAPE(2, 6), {1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6}},
    {19, "y = Resize x - - [2,5] mode=cubic exclude_outside=1",
     SHAPE(2, 5), {0.8834952, 1.285198, 2, 2.714802, 3.116505, 3.883495, 4.285198, 5, 5.714802,
      6.116505}},
    {19, "y = Resize x - - [2,2] mode=linear antialias=1",
     SHAPE(2, 2), {1.333333, 2.666667, 4.333333, 5.666667}},
    {19, "y = Resize x - [1.0,1.5] mode=linear coordinate_transformation_mode=align_corners",
     SHAPE(2, 4), {1, 1.666667, 2.333333, 3, 4, 4.666667, 5.333333, 6}},
    {19, "y = Resize x - [1.0,1.5] mode=linear coordinate_transformation_mode=half_pixel_symmetric",
     SHAPE(2, 4), {1, 1.666667, 2.333333, 3, 4, 4.666667, 5.333333, 6}},
    {19, "y = Resize x - - [1,4] mode=cubic coordinate_transformation_mode=asymmetric",
     SHAPE(1, 4), {1, 1.667969, 2.59375, 3.105469}},
    {19, "y = Resize x - - [1,4] mode=linear coordinate_transformation_mode=pytorch_half_pixel",
     SHAPE(1, 4), {1, 1.625, 2.375, 3}},
    {11, "y = Resize x - - [2,4] coordinate_transformation_mode=tf_half_pixel_for_nn "
         "nearest_mode=floor", SHAPE(2, 4), {1, 2, 2, 3, 4, 5, 5, 6}},
    {19, "y = Resize x - - [3,4] keep_aspect_ratio_policy=not_larger",
     SHAPE(3, 4), {1, 2, 2, 3, 4, 5, 5, 6, 4, 5, 5, 6}},

    /* Control flow */
    {16, ROWS SIDES "c = Equal rows [2]\ny = If c " BRANCHES, SHAPE(2, 3), {-1, -2, -3, -4, -5, -6}},
    {11, SIDES "m = ReduceMax x\nc = Less m 0.0\ny = If c " BRANCHES,
     SHAPE(2, 3), {1, 4, 9, 16, 25, 36}},
    {13, ROWS "graph a\nr = Reshape x [7]\nend r\ngraph b\nr = Reshape x [6]\nend r\n"
         "c = Greater rows [2]\ny = If c " BRANCHES, SHAPE(6), {1, 2, 3, 4, 5, 6}},
    {13, ROWS "graph a\nr = Squeeze x [0]\nend r\ngraph b\nend x\nc = Equal rows [1]\n"
         "z = If c " BRANCHES "\nt = Mul z 2.0\ny = ReduceSum t keepdims=0", {0}, {42}},
    {13, ROWS "graph f i c h\nv = Gather x i\nn = Add h v\nend c n n\n"
         "a y = Loop rows - [10.0]@3 body=%f", SHAPE(2, 3), {11, 12, 13, 15, 17, 19}},
    {13, "graph f i c\nj = Add i 1\na = Unsqueeze i [0]\nb = Unsqueeze j [0]\n"
         "v = Slice x a b [1]\nend c v\ngo = Cast 1 to=9\ny = Loop 3 go body=%f",
     SHAPE(3, 2, 1), {1, 4, 2, 5, 3, 6}},
    {16, "graph f i c h\nn = Add h h\nm = ReduceMax n\nd = Less m 40.0\nend d n\n"
         "go = Cast 1 to=9\ny = Loop - go x body=%f", SHAPE(2, 3), {8, 16, 24, 32, 40, 48}},
    {16, "graph f i c h\nn = Add h 1.0\nend c n\nm = ReduceMax x\nk = Cast m to=7\n"
         "y = Loop k - x body=%f", SHAPE(2, 3), {7, 8, 9, 10, 11, 12}},
    {16, RUNNING_SUM "y b = Scan [0.0]@3 x body=%f num_scan_inputs=1", SHAPE(3), {5, 7, 9}},
    {11, RUNNING_SUM "a y = Scan [0.0]@2 x body=%f num_scan_inputs=1 scan_input_axes=[-1] "
         "scan_input_directions=[1] scan_output_axes=[1] scan_output_directions=[1]",
     SHAPE(2, 3), {6, 5, 3, 15, 11, 6}},
    {8, RUNNING_SUM "a y = Scan [3,2] [10.0,20.0] x body=%f num_scan_inputs=1",
     SHAPE(2, 3), {11, 13, 16, 24, 29, 0}},

    /* Sequences */
    {22, STEPS "y = RNN steps [0.5]@1x1x1 [-0.3]@1x1x1 [0.1,0.0]@1x2 hidden_size=1",
     SHAPE(3, 1, 2, 1), {0.2212785, 0.5370496, 0.2762489, 0.5108544, 0.373191, 0.6022968}},
    {22, STEPS ""
         "y = RNN steps [2.0]@1x1x1 [-1.5]@1x1x1 - [3,2] activations={RELU} direction=reverse",
     SHAPE(3, 1, 2, 1), {0.5, 0, 0, 2.5, 1.5, 0}},
    {22, STEPS "y = GRU steps [0.5,-0.25,0.75,0.1,-0.6]@1x6x1 [-0.3,0.8,0.2]@1x6x2 "
         "[0.1,0.0,-0.2,0.3,0.4,-0.1,0.2]@1x12 hidden_size=2",
     SHAPE(3, 1, 2, 2), {0.1978661, 0.196807, 0.03089962, 0.3568732, 0.2575267, 0.3938043,
      -0.002122359, 0.5874203, 0.2437889, 0.5560032, -0.05707629, 0.7235814}},
    {22, STEPS "a y = GRU steps [0.5,-0.25,0.75,0.1,-0.6]@1x6x1 [-0.3,0.8,0.2]@1x6x2 "
         "[0.1,0.0,-0.2,0.3,0.4,-0.1,0.2]@1x12 - [-0.3,0.8,0.2]@1x2x2 hidden_size=2 "
         "linear_before_reset=1", SHAPE(1, 2, 2), {-0.04702171, 0.46036, -0.01056929, 0.6328083}},
    {22, STEPS "y = LSTM steps [0.5,-0.25,0.75,0.1,-0.6]@1x8x1 [-0.3,0.8,0.2]@1x8x2 "
         "[0.1,0.0,-0.2,0.3,0.4,-0.1,0.2]@1x16 - [0.5,-0.25,0.75,0.1]@1x2x2 [-0.3,0.8,0.2]@1x2x2 "
         "[0.1,0.0,-0.2,0.3,0.4,-0.1]@1x6 hidden_size=2",
     SHAPE(3, 1, 2, 2), {-0.1418571, 0.3897681, 0.02970862, 0.05293411, 0.1328346, 0.370247,
      0.02124283, 0.2382115, 0.2271565, 0.3748828, 0.07014842, 0.3691329}},
    {22, "m = Mul x 0.25\nsteps = Unsqueeze m [2]\n"
         "y = LSTM steps [0.5,-0.25,0.75,0.1]@1x4x1 [-0.3,0.8,0.2]@1x4x1 layout=1 hidden_size=1",
     SHAPE(2, 3, 1, 1), {0.006430964, 0.01637719, 0.02900253, 0.02712745, 0.05117958, 0.07488043}},
    {22, STEPS "a y = RNN steps [2.0,1.0]@2x1x1 [-1.5,0.5]@2x1x1 activations={Relu,Relu} "
         "direction=bidirectional", SHAPE(2, 2, 1), {1.125, 3, 0.6875, 2}},
    {23, IMAGE "y = Attention image image image [0.0,-3.0,-9.0,-30.0]@2x2 scale=0.1",
     SHAPE(1, 1, 2, 3), {1.694426, 2.694426, 3.694426, 1, 2, 3}},
    {23, IMAGE "y a b c = Attention image image image - image image softcap=20.0 is_causal=1",
     SHAPE(1, 1, 2, 3), {3.993866, 4.993866, 5.993866, 3.979576, 4.979576, 5.979576}},
    {23, "q = Reshape x [1,3,2]\nk = Slice q [0] [1] [2]\n"
         "y = Attention q k k q_num_heads=2 kv_num_heads=1",
     SHAPE(1, 3, 2), {4.701874, 4.962722, 4.99503, 4.999329, 4.999909, 4.999988}},
    {24, IMAGE "m = Cast [1]@2x1 to=9\ny = Attention image image image m - - [1]",
     SHAPE(1, 1, 2, 3), {1, 2, 3, 1, 2, 3}},
    {23, "q = Reshape x [1,1,1,6]\n"
         "y = RotaryEmbedding q [0.6,0.0]@1x2 [0.8,1.0]@1x2 [0]@1x1 rotary_embedding_dim=4",
     SHAPE(1, 1, 1, 6), {-1.8, -4, 2.6, 2, 5, 6}},
    {23, "q = Reshape x [1,1,6]\n"
         "y = RotaryEmbedding q [0.6]@1x1x1 [0.8]@1x1x1 num_heads=3 interleaved=1",
     SHAPE(1, 1, 6), {-1, 2, -1.4, 4.8, -1.8, 7.6}},
};
/* clang-format on */

const size_t example_count = WF_LENGTH(examples);

model_file *example_file(int opset, const char *nodes, weft_shape shape) {
    model_file *file = new_file(opset);
    add_input(file, "x", WEFT_F32, shape);
    add_nodes(file, nodes);
    add_output(file, "y");
    return file;
}
