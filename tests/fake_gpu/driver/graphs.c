// Graphs, which remember nothing but their allocations. A captured allocation has an address at once, and takes
// memory from the card only from a launch until it is freed. An executable is one more reference to its graph.
#include <stdlib.h>

#include "internal.h"

CUgraph graph_new(void) {
    static uint64_t last_id;
    CUgraph graph = malloc(sizeof *graph);
    if (graph) *graph = (struct CUgraph_st){.id = ++last_id, .references = 1};
    return graph;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    HOLD_LOCK();
    *graph = graph_new();
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    graph->references++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    if (!executable) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    for (Span *span = span_after(NULL); span; span = span_after(span))
        if (span->graph == (CUgraph)executable) TRY(span_set_charged(span, !span->freed_by_graph));
    return CUDA_SUCCESS;
}

// What a launch left allocated outlives the graph.
CUresult cuGraphDestroy(CUgraph graph) {
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    if (--graph->references > 0) return CUDA_SUCCESS;
    for (Span *span = span_after(NULL), *next; span; span = next) {
        next = span_after(span);
        if (span->graph != graph) continue;
        span->graph = NULL;
        if (!span->charged) span_release(span);
    }
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy((CUgraph)executable); }
