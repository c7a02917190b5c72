/* Training and testing a classifier on Fashion-MNIST (Zalando Research, MIT licence). */
#ifndef EXAMPLES_FASHION_H
#define EXAMPLES_FASHION_H

#include <weft/distributed.h>
#include <weft/weft.h>

enum { FASHION_CLASSES = 10, FASHION_LARGEST_BATCH = 1024 };

#define FASHION_FOLDER "/usr/share/datasets/fashion-mnist"

/* One IDX file, gzipped or not: "train" or "t10k", and "images-idx3" or "labels-idx1". */
weft_array *fashion_read(const char *folder, const char *set, const char *part);

typedef struct fashion_recipe {
    const char *summary, *model_path;
    weft_shape images; /* of a batch */
    int64_t batch_size, epochs;
    weft_value *(*logits)(weft_graph *g, weft_communicator *ranks, weft_value *images);
} fashion_recipe;

/* Trains, saves, then loads the file into a second executor and tests that. Under mpirun the
 * ranks share each batch, and rank 0 tests. Returns the exit code. */
int fashion_main(int argc, char **argv, fashion_recipe recipe);

#endif
