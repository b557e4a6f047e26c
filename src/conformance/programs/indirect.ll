declare i64 @chosen()

define i64 @check() {
  %result = call i64 @chosen()
  ret i64 %result
}

; ---

@chosen = ifunc i64 (), ptr @resolver

define internal i64 @implementation() {
  ret i64 42
}

define internal ptr @resolver() {
  ret ptr @implementation
}
