// The lanes of scalable vector arguments, and their predicate, arrive intact on the very first
// call of a function. Needs a processor with SVE.
#include <arm_sve.h>
#include <stdio.h>
svfloat32_t blend(svbool_t lanes, svfloat32_t a, svfloat32_t b);
int main(void) {
  static const float a[] = {1, 2, 3, 4}, b[] = {10, 20, 30, 40};
  for (int call = 1; call <= 2; call++) {
    // Reversed, the four values lie in the highest lanes, however many there are.
    svbool_t four = svwhilelt_b32(0, 4);
    float r[4];
    svst1(four, r, svrev(blend(svrev_b32(four), svrev(svld1(four, a)), svrev(svld1(four, b)))));
    printf("call %d: %g %g %g %g\n", call, r[0], r[1], r[2], r[3]);
  }
  return 0;
}
