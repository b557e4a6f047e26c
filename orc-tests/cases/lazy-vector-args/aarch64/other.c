// Its symbol is marked as following a variant of the procedure call standard.
#include <arm_sve.h>
svfloat32_t blend(svbool_t lanes, svfloat32_t a, svfloat32_t b) { return svadd_z(lanes, a, b); }
