@value = global i64 1
@llvm.global_ctors = appending global [2 x { i32, ptr, ptr }] [
  { i32, ptr, ptr } { i32 300, ptr @second, ptr null },
  { i32, ptr, ptr } { i32 200, ptr @first, ptr null }
]

define internal void @first() {
  atomicrmw add ptr @value, i64 19 seq_cst
  ret void
}

define internal void @second() {
  %value = load i64, ptr @value
  %doubled = mul i64 %value, 2
  store i64 %doubled, ptr @value
  ret void
}

define i64 @check() {
  %value = load i64, ptr @value
  ret i64 %value
}

; ---

; Nothing refers to this module, which must be started all the same.
@value = external global i64
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [
  { i32, ptr, ptr } { i32 65535, ptr @third, ptr null }
]

define internal void @third() {
  atomicrmw add ptr @value, i64 2 seq_cst
  ret void
}
