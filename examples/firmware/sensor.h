/* A simulated accelerometer on a wrist. A product would read its own sensor instead. */
#ifndef FIRMWARE_SENSOR_H
#define FIRMWARE_SENSOR_H

enum { AXES = 3, SAMPLES = 32 };
enum { SWIPE, LIFT, CLOCKWISE, ANTICLOCKWISE, KNOCK, GESTURES };

typedef struct wearer {
    float tilt;  /* how far the band is turned on the wrist, in radians */
    float speed; /* 1 is usual */
} wearer;

/* One noisy performance of a gesture. No two are alike. */
void record_gesture(wearer who, int gesture, float window[AXES][SAMPLES]);

/* Uniform in [-1, 1). */
float random_number(void);

#endif
