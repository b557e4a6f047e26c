// Darwin passes variable arguments in its own way on arm64, so these programs do without printf.
#ifdef __cplusplus
extern "C"
#endif
int puts(const char *);

#define CHECK(condition) ((condition) ? 0 : puts("failed: " #condition))
