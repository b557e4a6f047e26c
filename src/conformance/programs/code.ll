@source = global [512 x i8] zeroinitializer
@copy = global [512 x i8] zeroinitializer
@length = global i64 512

define i64 @choose(i64 %case, double %x) {
  switch i64 %case, label %other [
    i64 0, label %zero
    i64 1, label %one
    i64 2, label %two
    i64 3, label %three
    i64 4, label %four
  ]
zero:
  ret i64 3
one:
  ret i64 5
two:
  ret i64 7
three:
  %scaled = fmul double %x, 2.5
  %whole = fptosi double %scaled to i64
  ret i64 %whole
four:
  ret i64 11
other:
  ret i64 0
}

define i64 @check() {
  %ten = call i64 @choose(i64 3, double 4.0)
  %seven = call i64 @choose(i64 2, double 0.0)
  store i8 25, ptr getelementptr (i8, ptr @source, i64 500)
  ; This becomes a call of memcpy, which the module does not declare.
  %length = load i64, ptr @length
  call void @llvm.memcpy.p0.p0.i64(ptr @copy, ptr @source, i64 %length, i1 false)
  %byte = load i8, ptr getelementptr (i8, ptr @copy, i64 500)
  %copied = zext i8 %byte to i64
  %chosen = add i64 %ten, %seven
  %sum = add i64 %chosen, %copied
  ret i64 %sum
}
