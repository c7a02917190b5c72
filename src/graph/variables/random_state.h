/* All of a graph's random ops draw from one variable. Checkpoints and saved graphs hold it under
 * this name, in the outermost scope. */
#ifndef WF_GRAPH_VARIABLES_RANDOM_STATE_H
#define WF_GRAPH_VARIABLES_RANDOM_STATE_H

#define WF_RANDOM_STATE_NAME "random_state"

#endif
