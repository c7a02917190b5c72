/* What WF_CALL is made of. Only generate/template.h includes this. */
#ifndef WF_GENERATE_ARGUMENTS_H
#define WF_GENERATE_ARGUMENTS_H

static inline wf_argument wf_tensor_argument(const weft_tensor *tensor) {
    return (wf_argument){WF_A_TENSOR, .tensor = tensor};
}

static inline wf_argument wf_integer_argument(int64_t integer) {
    return (wf_argument){WF_AN_INTEGER, .integer = integer};
}

static inline wf_argument wf_number_argument(double number) {
    return (wf_argument){WF_A_NUMBER, .number = number};
}

static inline wf_argument wf_text_argument(const char *text) {
    return (wf_argument){WF_A_TEXT, .text = text};
}

static inline wf_argument wf_same_argument(wf_argument argument) {
    return argument;
}

/* clang-format off */
#define WF_ARGUMENT(x)                                                                             \
    _Generic((x),                                                                                  \
        const weft_tensor *: wf_tensor_argument, weft_tensor *: wf_tensor_argument,                \
        void *: wf_tensor_argument,                                                                \
        double: wf_number_argument, float: wf_number_argument,                                     \
        const char *: wf_text_argument, char *: wf_text_argument,                                  \
        wf_argument: wf_same_argument,                                                             \
        default: wf_integer_argument)(x)

/* The arguments push the numbers along, so the 25th is their count. */
#define WF_COUNT(...)                                                                              \
    WF_25TH(__VA_ARGS__, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6,   \
            5, 4, 3, 2, 1, 0)
#define WF_25TH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, ...) y

/* f(first), f(second), and so on. The step through WF_EACH_OF turns the count into its digits. */
#define WF_EACH(f, ...) WF_EACH_OF(WF_COUNT(__VA_ARGS__), f, __VA_ARGS__)
#define WF_EACH_OF(count, f, ...) WF_EACH_NAMED(count)(f, __VA_ARGS__)
#define WF_EACH_NAMED(count) WF_EACH_##count
#define WF_EACH_1(f, x) f(x)
#define WF_EACH_2(f, x, ...) f(x), WF_EACH_1(f, __VA_ARGS__)
#define WF_EACH_3(f, x, ...) f(x), WF_EACH_2(f, __VA_ARGS__)
#define WF_EACH_4(f, x, ...) f(x), WF_EACH_3(f, __VA_ARGS__)
#define WF_EACH_5(f, x, ...) f(x), WF_EACH_4(f, __VA_ARGS__)
#define WF_EACH_6(f, x, ...) f(x), WF_EACH_5(f, __VA_ARGS__)
#define WF_EACH_7(f, x, ...) f(x), WF_EACH_6(f, __VA_ARGS__)
#define WF_EACH_8(f, x, ...) f(x), WF_EACH_7(f, __VA_ARGS__)
#define WF_EACH_9(f, x, ...) f(x), WF_EACH_8(f, __VA_ARGS__)
#define WF_EACH_10(f, x, ...) f(x), WF_EACH_9(f, __VA_ARGS__)
#define WF_EACH_11(f, x, ...) f(x), WF_EACH_10(f, __VA_ARGS__)
#define WF_EACH_12(f, x, ...) f(x), WF_EACH_11(f, __VA_ARGS__)
#define WF_EACH_13(f, x, ...) f(x), WF_EACH_12(f, __VA_ARGS__)
#define WF_EACH_14(f, x, ...) f(x), WF_EACH_13(f, __VA_ARGS__)
#define WF_EACH_15(f, x, ...) f(x), WF_EACH_14(f, __VA_ARGS__)
#define WF_EACH_16(f, x, ...) f(x), WF_EACH_15(f, __VA_ARGS__)
#define WF_EACH_17(f, x, ...) f(x), WF_EACH_16(f, __VA_ARGS__)
#define WF_EACH_18(f, x, ...) f(x), WF_EACH_17(f, __VA_ARGS__)
#define WF_EACH_19(f, x, ...) f(x), WF_EACH_18(f, __VA_ARGS__)
#define WF_EACH_20(f, x, ...) f(x), WF_EACH_19(f, __VA_ARGS__)
#define WF_EACH_21(f, x, ...) f(x), WF_EACH_20(f, __VA_ARGS__)
#define WF_EACH_22(f, x, ...) f(x), WF_EACH_21(f, __VA_ARGS__)
#define WF_EACH_23(f, x, ...) f(x), WF_EACH_22(f, __VA_ARGS__)
#define WF_EACH_24(f, x, ...) f(x), WF_EACH_23(f, __VA_ARGS__)
/* clang-format on */

#endif
