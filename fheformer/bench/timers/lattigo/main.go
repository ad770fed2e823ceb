// Prints the seconds of the Lattigo operation that the argument names.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func median(repeats int, operation func()) float64 {
	seconds := make([]float64, repeats)
	for i := range seconds {
		start := time.Now()
		operation()
		seconds[i] = time.Since(start).Seconds()
	}
	slices.Sort(seconds)
	return seconds[(repeats-1)/2]
}

func encrypt(parameters ckks.Parameters, secret *rlwe.SecretKey, level int) *rlwe.Ciphertext {
	plain := ckks.NewPlaintext(parameters, level)
	values := slices.Repeat([]float64{0.5}, parameters.MaxSlots())
	must(0, ckks.NewEncoder(parameters).Encode(values, plain))
	return must(rlwe.NewEncryptor(parameters, secret).EncryptNew(plain))
}

// With 22 levels of 50 bits: log Q = 1160, in three digits.
func levelled(name string) float64 {
	parameters := must(ckks.NewParametersFromLiteral(ckks.ParametersLiteral{
		LogN:            16,
		LogQ:            append([]int{60}, slices.Repeat([]int{50}, 22)...),
		LogP:            slices.Repeat([]int{61}, 8),
		LogDefaultScale: 50,
	}))
	generator := rlwe.NewKeyGenerator(parameters)
	secret := generator.GenSecretKeyNew()
	evaluator := ckks.NewEvaluator(parameters, rlwe.NewMemEvaluationKeySet(
		generator.GenRelinearizationKeyNew(secret),
		generator.GenGaloisKeyNew(parameters.GaloisElement(1), secret)))
	x := encrypt(parameters, secret, parameters.MaxLevel())
	y, result := x.CopyNew(), x.CopyNew()
	if name == "rotate" {
		return median(11, func() { must(0, evaluator.Rotate(x, 1, result)) })
	}
	return median(11, func() {
		product := must(evaluator.MulRelinNew(x, y))
		must(0, evaluator.Rescale(product, product))
	})
}

// Its stock set N16QP1546H192H32, which leaves 9 levels of 40 bits.
func bootstrap() float64 {
	stock := bootstrapping.N16QP1546H192H32
	residual := must(ckks.NewParametersFromLiteral(stock.SchemeParams))
	parameters := must(bootstrapping.NewParametersFromLiteral(residual, stock.BootstrappingParams))
	secret := rlwe.NewKeyGenerator(residual).GenSecretKeyNew()
	keys, _, err := parameters.GenEvaluationKeys(secret)
	evaluator := must(bootstrapping.NewEvaluator(parameters, must(keys, err)))
	x := encrypt(residual, secret, 0)
	return median(2, func() { must(evaluator.Bootstrap(x.CopyNew())) })
}

func main() {
	if name := os.Args[1]; name == "bootstrap" {
		fmt.Println(bootstrap())
	} else {
		fmt.Println(levelled(name))
	}
}
