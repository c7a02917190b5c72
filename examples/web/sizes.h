#ifndef WEB_SIZES_H
#define WEB_SIZES_H

enum {
    BATCH = 64, /* points in a training step */
    GRID = 96   /* the map has this many rows, and network_run() computes one */
};

#endif
