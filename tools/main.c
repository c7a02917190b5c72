/* The `weft` command: its arguments and its help. docs/command.md describes it. */
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

typedef struct flag {
    char letter; /* stands for it in `commands` */
    const char *name, *value, *help;
} flag;

static const flag flags[] = {
    {'i', "inputs", "IN", "FILE.safetensors, [NAME=]FILE.npy or [NAME=]FILE.csv; may be repeated"},
    {'o', "outputs", "OUT", "the same, to write; without it the results are printed"},
    {'l', "labels", "LABELS", "a file, or the name of a column or tensor in --inputs"},
    {'v', "csv", "NAME=VALUE", "how to read CSV, as in header=yes or text_columns=id"},
    {'L', "loss", "NAME", "cross-entropy, bce, mse or l1; by default as the labels suggest"},
    {'A', "train-on", "NAME", "the output to compare with the labels (the first)"},
    {'H', "head", "N", "replace an ONNX file's last layer by a new one with N outputs"},
    {'W', "lora", "LAYERS", "train adapters on these layers, and merge them; * is a wildcard"},
    {'X', "rank", "N", "of the adapters (8)"},
    {'Y', "adapters", "FOLDER", "also write the adapters alone, into this folder"},
    {'y', "adapters", "FOLDER", "first merge the LoRA adapters that this folder has"},
    {'E', "epochs", "N", "passes over the rows (10)"},
    {'B', "batch", "N", "rows in a step (32)"},
    {'V', "validation", "SHARE", "of the rows, held out to choose the best epoch (0.1)"},
    {'U', "curve", "FILE", "draw the loss curve as FILE.svg, or list it as FILE.csv"},
    {'g', "grad-of", "NAME", "also write grad/X, the gradient of that output's sum"},
    {'m', "mode", "MODE", "infer (the default) or train"},
    {'a', "train-on", "NAME", "a training step, on the mean of that output, which is a loss"},
    {'O', "optimizer", "NAME", "adamw (the default) or sgd"},
    {'R', "rate", "R", "the first learning rate (0.001)"},
    {'c', "clip", "NORM", "the largest norm of all gradients together"},
    {'Q', "quantize", "int8", "store large weights in a quarter of the space"},
    {'e', "ram", "BYTES", "fit in this much, stack included, by repeating work"},
    {'s', "seconds", "S", "how long to measure (2)"},
    {'p', "profile", NULL, "first print the time of each node and op"},
    {'r', "trace", "FILE", "write the last step as a Chrome trace"},
    {'b', "batch", "N", "the size of dynamic dimensions that no input gives (1)"},
    {'n', "dimension", "NAME=N", "the size of the dimensions with that name"},
    {'D', "dot", "FILE", "write the graph for Graphviz; - is standard output"},
    {'T', "trained", "NAMES", "train only these weights; * is a wildcard"},
    {'F', "frozen", "NAMES", "do not train these weights"},
    {'S', "separate", "NAMES", "give each reader of these weights its own copy"},
    {'K', "tie", "KEPT=TWIN", "read KEPT, or its transpose, in place of TWIN"},
    {'C', "constants", NULL, "train the weights in an ONNX file's Constant nodes too"},
    {'z', "freeze-norms", NULL, "keep an ONNX file's BatchNorm statistics fixed in training"},
    {'d', "device", "NAME", "cpu (the default), cuda:N or auto"},
    {'t', "threads", "N", "0, the default, is one per CPU"},
    {'h', "help", NULL, "show this"}};
enum { FLAG_COUNT = sizeof flags / sizeof *flags };

typedef struct command {
    const char *name, *usage, *summary, *letters;
    int operands;
    bool (*on_model)(const arguments *given, session *s);
} command;

static const command commands[] = {
    {"devices", "", "List the devices that can be used.", "h", 0, NULL},
    {"inspect", " MODEL", "Show inputs, outputs, parameters and the memory plan.",
     "ivabnDTFSKCzdth", 1, inspect_model},
    {"run", " MODEL --inputs IN", "Run the model once.", "iovgmyTFSKCzdth", 1, run_model},
    {"train", " MODEL OUT --inputs IN --labels LABELS",
     "Train the model, and write its best weights.", "ilvLAHWXYEBVUORcTFSKCzdth", 2, train_model},
    {"eval", " MODEL --inputs IN --labels LABELS", "Print the loss and the accuracy.", "ilvLABydth",
     1, evaluate_model},
    {"bench", " MODEL", "Print the median time of a step, as JSON.", "ivbnasprTFSKCzdth", 1,
     bench_model},
    {"convert", " MODEL OUT.safetensors|OUT.onnx", "Write the model as a saved graph, or as ONNX.",
     "nyQTFSKCzh", 2, convert_model},
    {"generate", " MODEL DIR/NAME.c", "Write the model, and its training step, as plain C.",
     "ivbnaORcQeTFSKCzh", 2, generate_code}};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_overview(FILE *file) {
    (void)fputs("Usage: weft COMMAND [ARGUMENT...]\n\n", file);
    for (const command *c = commands; c < commands + COMMAND_COUNT; c++)
        (void)fprintf(file, "  %-9s %s\n", c->name, c->summary);
    (void)fputs(
        "\nA model is an ONNX file or a saved graph. `weft COMMAND --help` lists a command's"
        "\noptions, and `weft --version` gives the version.\n",
        file);
}

static void print_help(const command *c) {
    printf("Usage: weft %s%s [OPTION...]\n%s\n\n", c->name, c->usage, c->summary);
    for (const flag *f = flags; f < flags + FLAG_COUNT; f++)
        if (strchr(c->letters, f->letter))
            printf("  --%s %-*s %s\n", f->name, 15 - (int)strlen(f->name), f->value ? f->value : "",
                   f->help);
}

static bool read_count(const flag *f, const char *text, int64_t *count) {
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return (!errno && end != text && !*end && *count >= 0) ||
           refuse("--%s needs a whole number, 0 or more, not \"%s\"", f->name, text);
}

static bool read_positive(const flag *f, const char *text, int64_t *count) {
    return read_count(f, text, count) && (*count > 0 || refuse("--%s must be 1 or more", f->name));
}

static bool read_number(const flag *f, const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return (end != text && !*end && isfinite(*number) && *number >= 0) ||
           refuse("--%s needs a number, 0 or more, not \"%s\"", f->name, text);
}

bool add_file(file_list *files, const char *text) {
    if (files->count == MAX_FILES)
        return refuse("an option is given more than %d times", MAX_FILES);
    files->items[files->count++] = text;
    return true;
}

static bool add_dimension(arguments *given, const flag *f, const char *text) {
    const char *equals = strrchr(text, '=');
    if (!equals)
        return refuse("--dimension needs NAME=N, as in batch=4, not \"%s\"", text);
    return add_file(&given->dimensions, text) &&
           read_count(f, equals + 1, &given->lengths[given->dimensions.count - 1]);
}

static bool set_flag(arguments *given, const flag *f, const char *text) {
    switch (f->letter) {
    case 'i':
        return add_file(&given->inputs, text);
    case 'o':
        return (has_extension(text, "npy") || has_extension(text, "csv") ||
                check_extension(text, AS_SAFETENSORS)) &&
               add_file(&given->outputs, text);
    case 'T':
        return add_file(&given->trained, text);
    case 'F':
        return add_file(&given->frozen, text);
    case 'S':
        return add_file(&given->separate, text);
    case 'K':
        return add_file(&given->ties, text);
    case 'm':
        given->mode = strcmp(text, "train") == 0 ? WEFT_TRAIN : WEFT_INFER;
        return given->mode == WEFT_TRAIN || strcmp(text, "infer") == 0 ||
               refuse("--mode is infer or train, not \"%s\"", text);
    case 's':
        return read_number(f, text, &given->seconds);
    case 'R':
        given->has_rate = true;
        return read_number(f, text, &given->rate);
    case 'c':
        return read_number(f, text, &given->clip);
    case 'O':
        given->optimizer = text;
        return strcmp(text, "sgd") == 0 || strcmp(text, "adamw") == 0 ||
               refuse("--optimizer is sgd or adamw, not \"%s\"", text);
    case 'Q':
        given->quantizes = true;
        return strcmp(text, "int8") == 0 || refuse("--quantize takes int8, not \"%s\"", text);
    case 'v':
        return set_csv_option(given, text);
    case 'H':
        return read_positive(f, text, &given->head);
    case 'W':
        return add_file(&given->lora, text);
    case 'X':
        return read_positive(f, text, &given->lora_rank);
    case 'Y':
    case 'y':
        *(f->letter == 'y' ? &given->adapters_in : &given->adapters_out) = text;
        break;
    case 'E':
        return read_positive(f, text, &given->epochs);
    case 'B':
        return read_positive(f, text, &given->rows_per_step);
    case 'V':
        return read_number(f, text, &given->validation);
    case 'l':
        given->labels = text;
        break;
    case 'L':
        given->loss = text;
        break;
    case 'U':
        given->curve = text;
        break;
    case 'e':
        return read_count(f, text, &given->ram);
    case 'b':
        return read_count(f, text, &given->batch);
    case 'n':
        return add_dimension(given, f, text);
    case 'z':
        given->freezes_norms = true;
        break;
    case 't':
        return read_count(f, text, &given->executor.threads);
    case 'C':
        given->train_constants = true;
        break;
    case 'p':
        given->profile = true;
        break;
    case 'g':
        given->grad_of = text;
        break;
    case 'a':
    case 'A':
        given->train_on = text;
        break;
    case 'r':
        given->trace = text;
        return check_extension(text, AS_TRACE);
    case 'D':
        given->dot = text;
        return check_extension(text, AS_DOT);
    default:
        given->executor.device = text;
    }
    return true;
}

/* argv[0] is the command's name. Options may come before or after the operands. */
static bool parse(const command *c, int argc, char **argv, arguments *given, bool *wants_help) {
    struct option known[FLAG_COUNT + 1] = {{0}}, *next = known;
    for (int i = 0; i < FLAG_COUNT; i++)
        if (strchr(c->letters, flags[i].letter))
            *next++ = (struct option){flags[i].name, flags[i].value != NULL, NULL, flags[i].letter};
    for (int letter; (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        const flag *f = flags;
        while (f < flags + FLAG_COUNT && f->letter != letter)
            f++;
        if (letter == '?' && optopt) /* which leaves open what argument it was in */
            return refuse("an option is --NAME VALUE, or --NAME if it takes none; see weft %s "
                          "--help",
                          c->name);
        if (f == flags + FLAG_COUNT)
            return refuse("%s %s; see weft %s --help", argv[optind - 1],
                          letter == ':' ? "needs a value" : "is not an option", c->name);
        *wants_help = letter == 'h';
        if (*wants_help)
            return true;
        if (!set_flag(given, f, optarg))
            return false;
    }
    if (argc - optind > c->operands && optind > 1)
        return refuse("the usage is weft %s%s [OPTION...]. An option takes one value, so repeat it "
                      "for more, and quote a pattern, as in 'fc1.*', or the shell expands it",
                      c->name, c->usage);
    if (argc - optind != c->operands)
        return refuse("the usage is weft %s%s [OPTION...]", c->name, c->usage);
    given->model = c->operands > 0 ? argv[optind] : NULL;
    if (c->operands > 1)
        *(c->on_model == generate_code ? &given->source : &given->destination) = argv[optind + 1];
    return !given->destination || check_extension(given->destination, AS_MODEL);
}

/* The files of --outputs are known only with the names of the results, and are checked then. */
static bool check_destinations(const arguments *given, const session *s) {
    const bool writes_dot = given->dot && strcmp(given->dot, "-") != 0;
    return (!writes_dot || check_destination(given, s, given->dot, false)) &&
           (!given->trace || check_destination(given, s, given->trace, false)) &&
           (!given->destination || check_destination(given, s, given->destination, true));
}

static bool carry_out(const command *c, int argc, char **argv) {
    arguments given = {.mode = WEFT_INFER,
                       .executor = WEFT_EXECUTOR_DEFAULTS,
                       .seconds = 2,
                       .batch = 1,
                       .epochs = 10,
                       .validation = 0.1,
                       .csv = WEFT_CSV_DEFAULTS};
    bool wants_help = false;
    if (!parse(c, argc, argv, &given, &wants_help))
        return false;
    if (wants_help) {
        print_help(c);
        return true;
    }
    if (!c->on_model)
        return list_devices();
    session s = {0};
    const bool succeeded = open_session(&given, &s) && check_destinations(&given, &s) &&
                           merge_adapters(&given, &s) && quantize_weights(&given, &s) &&
                           c->on_model(&given, &s);
    close_session(&s);
    return succeeded;
}

static bool dispatch(int argc, char **argv) {
    const char *word = argc > 1 ? argv[1] : "";
    if (strcmp(word, "--version") == 0)
        return printf("weft %s\n", weft_version()) > 0;
    for (const command *c = commands; c < commands + COMMAND_COUNT; c++)
        if (strcmp(word, c->name) == 0)
            return carry_out(c, argc - 1, argv + 1);
    const bool wants_help = strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
    if (argc > 1 && !wants_help)
        return refuse("\"%s\" is not a command; see weft --help", word);
    print_overview(wants_help ? stdout : stderr);
    return wants_help;
}

int main(int argc, char **argv) {
    const bool succeeded = dispatch(argc, argv) && ((fflush(stdout) == 0 && !ferror(stdout)) ||
                                                    refuse("cannot write to standard output"));
    return succeeded ? 0 : 1;
}
