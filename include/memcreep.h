/* Marks the iterations of a C or C++ program for memcreep. There is nothing to link with.
 *
 *     for (int epoch = 0; epoch < epochs; epoch++) {
 *         MEMCREEP_MARK("epoch");
 *         train();
 *     }
 */

#ifndef MEMCREEP_H
#define MEMCREEP_H

#ifdef __cplusplus
extern "C" {
#endif

/* Marks the start of one iteration. `label` may be null. The function itself is null unless memcreep is watching. */
__attribute__((weak, visibility("default"))) void memcreep_mark(const char *label);

#ifdef __cplusplus
}
#endif

/* Calls memcreep_mark under memcreep, and otherwise does nothing. Needs position-independent code (-fPIE or -fPIC). */
#define MEMCREEP_MARK(label) (memcreep_mark ? memcreep_mark(label) : (void)0)

#endif
