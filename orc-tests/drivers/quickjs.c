// Evaluates each argument as JavaScript, and prints its value.
#include <stdio.h>
#include <string.h>

#include "quickjs.h"

int main(int argc, char **argv) {
  JSRuntime *runtime = JS_NewRuntime();
  JSContext *context = JS_NewContext(runtime);
  int failed = 0;
  for (int i = 1; i < argc && !failed; i++) {
    JSValue value = JS_Eval(context, argv[i], strlen(argv[i]), "argument", JS_EVAL_TYPE_GLOBAL);
    if ((failed = JS_IsException(value))) value = JS_GetException(context);
    const char *text = JS_ToCString(context, value);
    fprintf(failed ? stderr : stdout, "%s\n", text);
    JS_FreeCString(context, text);
    JS_FreeValue(context, value);
  }
  JS_FreeContext(context);
  JS_FreeRuntime(runtime);
  return failed;
}
