/* The polynomials of math.h and math_extra.h, each from its constant term up.
 *
 * Those for float minimise the largest relative error on the stated interval. They were fitted by
 * Lawson's reweighted least squares to 30-digit values at Chebyshev points, rounding one
 * coefficient at a time to float and refitting the rest. Those for double interpolate 60-digit
 * values at Chebyshev points, except that the normal tail's ratio is a least-squares fit. */
#ifndef WF_CPU_SIMD_COEFFICIENTS_H
#define WF_CPU_SIMD_COEFFICIENTS_H

/* clang-format off */
#ifndef WF_F64

/* (e^r - 1) / r, for |r| <= ln 2 / 2. */
static const float wf_exp_slope[] = {1, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366259F,
    0.0013870646F};

/* (log(1 + f) - f) / f^2, for 1 + f between the square roots of 1/2 and 2. */
static const float wf_log_curve[] = {-0.5F, 0.3333333F, -0.2500082F, 0.20001242F, -0.16623409F,
    0.1420158F, -0.1315961F, 0.12762217F, -0.07636439F};

/* erf(x) / x in powers of x^2, for |x| <= 1. */
static const float wf_erf_slope[] = {1.12837917F, -0.37612626F, 0.11283579F, -0.026853347F,
    0.005187162F, -0.0007997853F, 7.806903e-05F};

/* The two sides of vec_normal_tail's ratio, for t from 0 to 14.5. */
static const float wf_tail_above[] = {0.5F, 0.3449454F, 0.10977914F, 0.014746885F};
static const float wf_tail_below[] = {1, 1.4877717F, 0.90667003F, 0.27482092F, 0.03697525F};

/* (sin r - r) / r^3 and cos r in powers of r^2, for |r| <= pi / 4. */
static const float wf_sine_curve[] = {-0.16666654F, 0.008332106F, -0.00019507846F};
static const float wf_cosine[] = {1, -0.5F, 0.041666646F, -0.0013887304F, 2.4431201e-05F};

/* (atan t - t) / t^3 in powers of t^2, for |t| <= 1. */
static const float wf_atan_curve[] = {-0.33333153F, 0.19993769F, -0.14211024F, 0.10665893F,
    -0.075519934F, 0.043209426F, -0.01636652F, 0.0029203598F};

#else

/* (e^r - 1) / r, for |r| <= ln 2 / 2. */
static const double wf_exp_slope[] = {1, 0.5000000000000001, 0.16666666666666669,
    0.04166666666662404, 0.008333333333330055, 0.0013888888917258759, 0.00019841269863088255,
    2.4801521225986432e-05, 2.7557268406190795e-06, 2.7620121717381933e-07, 2.51004110820149e-08};

/* (2 atanh s - 2 s) / s^3 in powers of s^2, for |s| <= 0.1716. */
static const double wf_log_curve[] = {0.666666666666667, 0.3999999999989945, 0.28571428626001427,
    0.22222211130560726, 0.18182889433757515, 0.15331711346672997, 0.14616576421644387};

/* erf(x) / x in powers of x^2, for |x| <= 1. */
static const double wf_erf_slope[] = {1.1283791670955126, -0.37612638903183543, 0.11283791670945006,
    -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707,
    -1.492473690741966e-05, 1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08,
    -7.795898827002142e-10};

/* The two sides of vec_normal_tail's ratio, for t from 0 to 38. */
static const double wf_tail_above[] = {0.5, 0.7568420757901235, 0.5680639288621042,
    0.27086550181343383, 0.08945207406012548, 0.02111619978389032, 0.00356013341393681,
    0.0004144046597325604, 3.0405326836178518e-05, 1.083810489653169e-06};
static const double wf_tail_below[] = {1, 2.311568712383112, 2.4804928445696794, 1.6310551115666492,
    0.7298397461247402, 0.23299457202284568, 0.0539637895788497, 0.009000145894778377,
    0.0010414751479380093, 7.621485193838454e-05, 2.7167100177539127e-06};

/* (sin r - r) / r^3 and cos r in powers of r^2, for |r| <= pi / 4. */
static const double wf_sine_curve[] = {-0.16666666666666666, 0.008333333333330936,
    -0.0001984126983673957, 2.7557316092699366e-06, -2.5051129792549024e-08, 1.591798150140412e-10};
static const double wf_cosine[] = {1, -0.5, 0.041666666666666664, -0.0013888888888887389,
    2.48015872987538e-05, -2.755731726556589e-07, 2.0876144984413913e-09, -1.1382539967177458e-11};

/* (atan t - t) / t^3 in powers of t^2, for |t| <= 1. */
static const double wf_atan_curve[] = {-0.3333333333333333, 0.19999999999999554,
    -0.14285714285648404, 0.11111111107234799, -0.09090908969557403, 0.07692305354678655,
    -0.06666636435777692, 0.05882074956371294, -0.05261265735709454, 0.04752086773576656,
    -0.04308119655330471, 0.03872640214042632, -0.033750132001619734, 0.027567942297344678,
    -0.020238706986393514, 0.012756172907694298, -0.006575683344151699, 0.002622977891906089,
    -0.0007518472526973822, 0.0001368724853148122, -1.1832505417555692e-05};

#endif
/* clang-format on */

#endif
