/* Loads the library as a host that isolates its plug-ins does, asks for a GPU, and prints why
 * there is none. */
#include <dlfcn.h>
#include <stdio.h>

#include <weft/weft.h>

#define FIND(library, function) (__extension__(__typeof__(function) *) dlsym(library, #function))

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlmopen(LM_ID_NEWLM, argv[1], RTLD_NOW) : NULL;
    if (!library)
        return 1;
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = "cuda:0";
    weft_graph *graph = FIND(library, weft_graph_new)();
    if (!FIND(library, weft_executor_new)(graph, &options))
        puts(FIND(library, weft_last_error)());
    return 0;
}
